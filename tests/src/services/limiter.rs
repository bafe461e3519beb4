//! Two builds of one service, whose states differ only in the order of a described struct's fields.

macro_rules! limiter {
    ($name:ident, $module:ident, $first:ident, $second:ident) => {
        mod $module {
            use bytemuck::{Pod, Zeroable};
            use dwell_gpu::{Block, Describe, OnChip, State};

            #[derive(Clone, Copy, Pod, Zeroable, Describe)]
            #[repr(C)]
            struct Limits {
                $first: u32,
                $second: u32,
            }

            #[derive(State)]
            pub struct $name {
                limits: OnChip<Limits, 2>,
            }

            #[dwell_gpu::service(lanes = 32)]
            impl $name {
                fn init(block: &mut Block) -> Self {
                    Self { limits: block.on_chip(|_| Limits { rate: 10, burst: 999 }) }
                }

                pub fn rate(&mut self) -> u32 {
                    self.limits[1].rate
                }
            }
        }
        pub use $module::$name;
    };
}

limiter!(Limiter, first, rate, burst);
limiter!(SwappedLimiter, swapped, burst, rate);
