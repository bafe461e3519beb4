//! The host's end of each path that a value can take, and what should arrive.

use core::ops::Add;

use dwell::Result;

use super::values::Carried;
use crate::host::Vec;
use crate::{Input, Record};

/// The shard's description for the host. It has a case for each path.
macro_rules! paths {
    ($service:ident, $ty:ident $(, ($fold:ident, $warp_fold:ident, $child_fold:ident))*) => {
        path_table! {
            $service, $ty, |device, client, inputs, a, b|;

            // Name, route, expected value => the records of the values that arrive.
            echo, Calls, untamed => inputs.iter().map(|input| client.echo(1, T::from_word(input[0])).map(record)).collect();
            reply, Calls, (a.blend(b)) => each(inputs, |a, b| client.reply(a, 1, &b));
            early_reply, Calls, (a.blend(b)) => each(inputs, |a, b| client.early_reply([a, b]));
            inline_slice, Calls, (merged(&[b, a.blend(b), a])) => {
                each(inputs, |a, b| Ok(merged(&client.inline_slice(&[a, b])?)))
            };
            ok, Calls, (a.blend(b)) => each(inputs, |a, b| Ok(client.fallible(0, a, b)?.unwrap_or(T::zeroed())));
            error, Calls, (a.blend(b)) => each(inputs, |a, b| Ok(client.fallible(1, a, b)?.err().unwrap_or(T::zeroed())));
            lane_handler, Calls, (a.blend(b)) => each(inputs, |a, b| client.lane(a, b));
            batch, Spread, (a.blend(b)) => Ok(records(client.map().lane(inputs.iter().map(operands::<T>))?));
            events, Calls, (three_items(a, b)) => {
                let mut receiver = client.events(dwell::Overflow::Wait)?;
                each(inputs, |a, b| {
                    client.emit(a, b)?;
                    Ok(merged(&[receiver.receive()?.value, receiver.receive()?.value, receiver.receive()?.value]))
                })
            };
            buffers, Spread, (a.blend(b)) => {
                let mut results = device.zeroed(inputs.len())?;
                client.buffers(&device.upload(&flat_operands::<T>(inputs))?, &mut results)?;
                Ok(records(results.to_vec()?))
            };
            cells, Spread, (a.blend(b)) => {
                let results = device.zeroed(inputs.len())?.into_cells()?;
                client.cells(&device.upload(&flat_operands::<T>(inputs))?, &results)?;
                Ok(records(results.to_vec()?))
            };
            field, HandOffs, (a.blend(b)) => each(inputs, |a, b| Ok(across_hand_off(client, a, b)?[0]));
            per_lane_field, HandOffs, (item(a, b, 63)) => each(inputs, |a, b| Ok(across_hand_off(client, a, b)?[1]));
            on_chip_field, HandOffs, (item(a, b, 63)) => each(inputs, |a, b| Ok(across_hand_off(client, a, b)?[2]));
            broadcast, Calls, (item(a, b, 33)) => each(inputs, |a, b| client.broadcast(a, b));
            shuffle, Calls, (item(a, b, 61)) => each(inputs, |a, b| client.shuffle(a, b));
            warp_shuffle, Calls, (item(a, b, 33)) => each(inputs, |a, b| client.warp_shuffle(a, b));
            // Of 63 items, each of the three kinds comes an odd number of times.
            reduce, Calls, (three_items(a, b)) => each(inputs, |a, b| client.reduce(a, b));
            scan, Calls, (three_items(a, b)) => each(inputs, |a, b| client.scan(a, b));
            flow_reply, Calls, (a.blend(b)) => each(inputs, |a, b| client.flow_reply(a, b));
            children, Calls, (three_items(a, b)) => each(inputs, |a, b| client.children(a, b));
            callback, Calls, (a.blend(b).blend(a)) => {
                each(inputs, |a, b| client.callback(a, b, |question: T| Ok(question.blend(a))))
            };
            keyed, Calls, (a.blend(b)) => each(inputs, |a, b| client.keyed(1, a, b));
            $(
                $fold, Calls, (expected::$fold(a, b)) => each(inputs, |a, b| client.$fold(a, b));
                $warp_fold, Calls, (expected::$fold(expected::$fold(a, b), T::zeroed())) => {
                    each(inputs, |a, b| client.$warp_fold(a, b))
                };
                $child_fold, Calls, (expected::$fold(a, b)) => each(inputs, |a, b| client.$child_fold(a, b));
            )*
        }

        /// Stores values in the state, has the service leave the device and come back, and reads them.
        fn across_hand_off(client: &dwell::Client<$service>, a: T, b: T) -> dwell::Result<[T; 3]> {
            client.keep(a, b)?;
            client.pause()?;
            client.resume()?;
            client.kept()
        }
    };
}

macro_rules! path_table {
    (
        $service:ident, $ty:ident, |$device:ident, $client:ident, $inputs:ident, $a:ident, $b:ident|;
        $($name:ident, $route:ident, $expected:tt => $arrived:expr;)*
    ) => {
        pub const SHARD: $crate::host::Shard = {
            use super::paths::*;
            use $crate::host::{Box, Case, Route, Shard, Stopping, Vec};
            use $crate::input::Operand;
            use $crate::{Input, Record};

            type Path = fn(&dwell::Device, &dwell::Client<$service>, &[Input]) -> dwell::Result<Vec<Record>>;
            #[allow(unused_variables)]
            const PATHS: &[Path] = &[$(|$device, $client, $inputs| $arrived),*];
            Shard {
                prefix: stringify!($ty),
                module: <$service as dwell_gpu::Service>::MODULE,
                cases: &[$(Case {
                    name: stringify!($name),
                    operands: &[T::KIND; 2],
                    route: Route::$route,
                    reference: |input, to| *to = record(expected_value!(input, $a, $b, $expected)),
                }),*],
                start: |device, options| {
                    let client = Stopping(device.start_with::<$service>(options)?);
                    let device = device.clone();
                    Ok(Box::new(move |case, inputs| PATHS[case](&device, &client.0, inputs)))
                },
            }
        };
    };
}

/// An expression of the tamed operands; or for `untamed`, the first operand as it is, even if that is a NaN.
macro_rules! expected_value {
    ($input:ident, $a:ident, $b:ident, untamed) => {
        T::from_word($input[0])
    };
    ($input:ident, $a:ident, $b:ident, ($value:expr)) => {{
        let ($a, $b) = operands::<T>($input);
        $value
    }};
}

pub fn operands<T: Carried>(input: &Input) -> (T, T) {
    (T::from_word(input[0]).tamed(), T::from_word(input[1]).tamed())
}

pub fn flat_operands<T: Carried>(inputs: &[Input]) -> Vec<T> {
    inputs.iter().flat_map(|input| <[T; 2]>::from(operands(input))).collect()
}

/// A record of the value's bytes.
pub fn record<T: Carried>(value: T) -> Record {
    let mut record = Record::EMPTY;
    bytemuck::bytes_of_mut(&mut record.wide)[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
    record
}

pub fn records<T: Carried>(values: Vec<T>) -> Vec<Record> {
    values.into_iter().map(record).collect()
}

/// Makes a call for each input.
pub fn each<T: Carried>(inputs: &[Input], mut call: impl FnMut(T, T) -> Result<T>) -> Result<Vec<Record>> {
    each_through(inputs, &mut call)
}

/// This is compiled once for each type, where a generic closure would have it compiled for each path too.
#[inline(never)]
fn each_through<T: Carried>(inputs: &[Input], call: &mut dyn FnMut(T, T) -> Result<T>) -> Result<Vec<Record>> {
    inputs.iter().map(operands).map(|(a, b)| call(a, b).map(record)).collect()
}

pub fn merged<T: Carried>(values: &[T]) -> T {
    values.iter().copied().fold(T::zeroed(), super::values::merge)
}

pub fn three_items<T: Carried>(a: T, b: T) -> T {
    merged(&[0, 1, 2].map(|i| super::values::item(a, b, i)))
}

/// What dwell's reductions of two numbers should give.
pub mod expected {
    pub fn sum<T: super::Sum>(a: T, b: T) -> T {
        a.plus(b)
    }

    pub fn min<T: PartialOrd>(a: T, b: T) -> T {
        if b < a { b } else { a }
    }

    pub fn max<T: PartialOrd>(a: T, b: T) -> T {
        if b > a { b } else { a }
    }
}

/// Addition, which wraps for integers.
pub trait Sum {
    fn plus(self, other: Self) -> Self;
}

macro_rules! sums {
    ($($ty:ty: $add:ident),*) => {$(
        impl Sum for $ty {
            fn plus(self, other: Self) -> Self {
                self.$add(other)
            }
        }
    )*};
}

sums!(i32: wrapping_add, i64: wrapping_add, u32: wrapping_add, u64: wrapping_add, f32: add, f64: add);
