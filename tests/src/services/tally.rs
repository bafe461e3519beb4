//! Two versions of a service whose every request leaves a mark, so that a test knows which have run.

use dwell_gpu::{Block, Cells, Flow, Parent, Part, State};

macro_rules! tally {
    ($name:ident, version = $version:literal) => {
        #[derive(State)]
        pub struct $name {
            count: u32,
        }

        #[dwell_gpu::service(lanes = 64, workers = 1, flows = 4)]
        impl $name {
            fn init(_: &mut Block) -> Self {
                Self { count: 0 }
            }

            /// Returns how many of these have run, and the version. Panics after the mark if it `fails`.
            pub fn mark(&mut self, block: &mut Block, marks: Cells<u32>, request: u32, fails: u32) -> [u32; 2] {
                block.once((), |()| marks.fetch_add(request as usize, 1));
                assert!(fails == 0, "it was told to fail");
                self.count += 1;
                [self.count, $version]
            }

            #[child]
            fn marker(block: &mut Block, part: Part, marks: Cells<u32>, request: u32) {
                block.once((), |()| marks.fetch_add(request as usize, u32::from(part.index() == 0)));
            }

            /// Returns 0, and the version.
            pub async fn mark_in_child(flow: Flow<'_, Self>, marks: Cells<'_, u32>, request: u32) -> [u32; 2] {
                flow.run(Self::child().marker(marks, request).blocks(8)).await;
                [0, $version]
            }
        }
    };
}

tally!(Tally, version = 0);
tally!(NextTally, version = 1);
