//! The macros that turn a table of cases into a service.

/// Makes the service `$service` from lines such as `wrapping_add(a: i8, b: i8) => a.wrapping_add(b);`, and describes
/// it to the host in a constant, `SHARD`. So a module holds one shard.
///
/// Each case becomes a function that is never inlined, or LLVM would merge the like endings of different cases and so
/// part each operation from its conversions. The lanes call it with different inputs.
///
/// A `uniform` case is also compiled into a handler that takes its input as an argument. NVIDIA's assembler has
/// other instructions for values that are the same in every lane.
macro_rules! shard {
    (
        $service:ident, $prefix:expr;
        uniform { $($uniform:ident($($uniform_operand:ident: $uniform_ty:ty),*) => $uniform_body:expr;)* }
        $($case:ident($($operand:ident: $ty:ty),*) => $body:expr;)*
    ) => {
        mod cases {
            #[allow(unused_imports)]
            use super::*;

            $(case!($uniform($($uniform_operand: $uniform_ty),*) => $uniform_body);)*
            $(case!($case($($operand: $ty),*) => $body);)*
        }

        #[derive(dwell_gpu::State)]
        pub struct $service;

        #[dwell_gpu::service(lanes = 128)]
        impl $service {
            fn init(_: &mut dwell_gpu::Block) -> Self {
                Self
            }

            /// Runs a case on the first `count` inputs, which the lanes share out.
            pub fn spread(
                &mut self,
                block: &mut dwell_gpu::Block,
                case: u32,
                count: u32,
                inputs: dwell_gpu::Slice<$crate::Input>,
                mut records: dwell_gpu::SliceMut<$crate::Record>,
            ) {
                block.for_each(count as usize, &mut records, |i, records| {
                    let mut record = $crate::Record::EMPTY;
                    run_spread(case, &inputs.get(i), &mut record);
                    records.set(i, record);
                });
            }

            /// Runs a uniform case on one input, in every lane.
            pub fn uniform(&mut self, case: u32, input: $crate::Input) -> $crate::Record {
                let mut record = $crate::Record::EMPTY;
                run_uniform(case, &input, &mut record);
                record
            }
        }

        // The calls are direct, so that a shard needs no function pointers unless a case is about them.
        #[inline(always)]
        fn run_spread(case: u32, input: &$crate::Input, record: &mut $crate::Record) {
            #[allow(non_camel_case_types)]
            enum Number { $($uniform,)* $($case,)* }
            $(if case == Number::$uniform as u32 { return cases::$uniform(input, record); })*
            $(if case == Number::$case as u32 { return cases::$case(input, record); })*
        }

        #[inline(always)]
        #[allow(unused)]
        fn run_uniform(case: u32, input: &$crate::Input, record: &mut $crate::Record) {
            #[allow(non_camel_case_types)]
            enum Number { $($uniform,)* }
            $(if case == Number::$uniform as u32 {
                return evaluate!(input, record, ($($uniform_operand: $uniform_ty),*) => $uniform_body);
            })*
        }

        #[cfg(not(target_os = "cuda"))]
        pub const SHARD: $crate::host::Shard = {
            use $crate::host::{Case, Route, Shard, spread_runner};
            Shard {
                prefix: $prefix,
                module: <$service as dwell_gpu::Service>::MODULE,
                cases: &[
                    $(describe!($uniform($($uniform_ty),*), "", Route::Spread),)*
                    $(describe!($case($($ty),*), "", Route::Spread),)*
                    $(describe!($uniform($($uniform_ty),*), "::uniform", Route::Calls),)*
                ],
                start: |device, options| {
                    let client = device.start_with::<$service>(options)?;
                    spread_runner(
                        device,
                        SHARD.cases,
                        client,
                        |client, case, count, inputs, records| client.spread(case, count, inputs, records),
                        |client, case, input| client.uniform(case, input),
                    )
                },
            }
        };
    };
    ($service:ident, $prefix:expr; $($cases:tt)*) => {
        shard! { $service, $prefix; uniform {} $($cases)* }
    };
}

/// A case's function.
macro_rules! case {
    ($name:ident $operands:tt => $body:expr) => {
        #[inline(never)]
        pub fn $name(input: &$crate::Input, record: &mut $crate::Record) {
            evaluate!(input, record, $operands => $body)
        }
    };
}

/// Reads a case's operands, and records its result.
macro_rules! evaluate {
    ($input:ident, $record:ident, ($($operand:ident: $ty:ty),*) => $body:expr) => {{
        let [$($operand,)* ..] = $input;
        $(let $operand = <$ty as $crate::input::Operand>::from_word(*$operand);)*
        $crate::record::Observe::observe($body, $record)
    }};
}

/// What the host knows of a case.
#[cfg(not(target_os = "cuda"))]
macro_rules! describe {
    ($name:ident($($ty:ty),*), $suffix:literal, $route:expr) => {
        Case {
            name: concat!(stringify!($name), $suffix),
            operands: &[$(<$ty as $crate::input::Operand>::KIND),*],
            route: $route,
            reference: cases::$name,
        }
    };
}

/// Declares a group's modules, each of which has a shard, and lists those shards in a constant, `SHARDS`.
macro_rules! shards {
    ($($(#[$condition:meta])* mod $module:ident $body:tt)*) => {
        $($(#[$condition])* mod $module $body)*

        #[cfg(not(target_os = "cuda"))]
        pub const SHARDS: &[$crate::host::Shard] = &[$($(#[$condition])* $module::SHARD),*];
    };
}

/// `Some($value)` if the condition holds. It keeps an operation from the inputs on which it would panic.
macro_rules! when {
    ($condition:expr, $value:expr) => {
        if $condition { Some($value) } else { None }
    };
}

/// The digest of some formatted text.
macro_rules! printed {
    ($($format:tt)*) => {
        $crate::data::digest($crate::data::Text::of(format_args!($($format)*)).as_str())
    };
}
