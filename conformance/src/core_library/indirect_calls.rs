//! Trait objects and function pointers, with different targets in different lanes.

use core::any::Any;
use core::hint::black_box;

use crate::data::{digest, digest_all};

trait Step {
    fn apply(&self, value: i16) -> i16;

    fn widen(&self, value: i8) -> (u128, bool) {
        (self.apply(value.into()) as u128, value < 0)
    }
}

struct Add(i16);
struct Negate;
struct Twice<'a>(&'a dyn Step);

impl Step for Add {
    fn apply(&self, value: i16) -> i16 {
        value.wrapping_add(self.0)
    }
}

impl Step for Negate {
    fn apply(&self, value: i16) -> i16 {
        value.wrapping_neg()
    }
}

impl Step for Twice<'_> {
    fn apply(&self, value: i16) -> i16 {
        self.0.apply(self.0.apply(value))
    }
}

static OPERATIONS: [fn(u64, u32) -> u64; 4] = [u64::rotate_left, u64::wrapping_shr, u64::wrapping_pow, |a, _| !a];
static STEPS: [&(dyn Step + Sync); 3] = [&Add(-3), &Negate, &Add(1000)];

shard! {
    IndirectCalls, "indirect_calls";

    trait_object(which: u8, a: i16, b: i16) => {
        let steps: [&dyn Step; 3] = [&Add(b), &Negate, &Twice(&Add(b))];
        let step = black_box(steps)[usize::from(which % 3)];
        digest((step.apply(a), step.widen(a as i8), size_of_val(step)))
    };
    static_trait_object(which: u8, a: i16) => STEPS[usize::from(which % 3)].apply(a);
    function_table(which: u8, a: u64, b: u32) => OPERATIONS[usize::from(which % 4)](a, b);
    float_function(which: bool, a: f32) => black_box::<fn(f32) -> f32>(if which { f32::abs } else { f32::recip })(a);
    closure(a: u8, b: u32) => {
        let mut total = b;
        let add: &mut dyn FnMut(u8) = &mut |byte| total = total.rotate_left(5) ^ u32::from(byte);
        (0..a % 9).for_each(black_box(add));
        total
    };
    iterator(which: bool, a: u8) => {
        let items: &mut dyn Iterator<Item = u8> = if which { &mut (0..a) } else { &mut (a..200).rev() };
        digest_all(black_box(items))
    };
    downcast(which: bool, a: u32, b: i8) => black_box::<&dyn Any>(if which { &a } else { &b }).downcast_ref::<u32>().copied();
}
