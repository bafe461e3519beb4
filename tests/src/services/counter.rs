//! Versions of one small service, some of which can replace each other.

use dwell_gpu::{Block, OnChip, State};

macro_rules! counter {
    ($name:ident, lanes = $lanes:literal, $count:ty, version = $version:literal) => {
        #[derive(State)]
        pub struct $name {
            count: $count,
            on_chip: OnChip<u64, 4>,
        }

        #[dwell_gpu::service(lanes = $lanes)]
        impl $name {
            fn init(block: &mut Block) -> Self {
                Self { count: 0, on_chip: block.on_chip(|_| 0) }
            }

            /// The number of this call as the fields have it and as on-chip memory has it, and the version.
            pub fn next(&mut self, block: &mut Block) -> [u64; 3] {
                self.count += 1;
                block.update(&mut self.on_chip, |_, count| count + 1);
                [self.count as u64, self.on_chip.get(3), $version]
            }
        }
    };
}

counter!(Counter, lanes = 32, u32, version = 1);
counter!(NextCounter, lanes = 32, u32, version = 2);
counter!(SignedCounter, lanes = 32, i32, version = 3);
counter!(WideCounter, lanes = 64, u32, version = 4);
