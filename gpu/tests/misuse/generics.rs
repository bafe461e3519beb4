#![allow(unused)]
use dwell_gpu::{Block, Service, State, service};

#[derive(State)]
struct Table<const N: usize>;

#[service(instances(Small = Table<4>))]
impl<const N: usize> Table<N> {
    fn init(_: &mut Block) -> Self {
        Self
    }
}

fn start<S: Service>() {}

fn a_size_is_not_listed() {
    start::<Table<5>>();
}

fn generic_code_lacks_the_bound<const N: usize>() {
    start::<Table<N>>();
}

#[derive(State)]
struct S<const N: usize, const M: usize = 1>;

#[service]
impl<const N: usize> S<N> {}

#[service]
impl S<4> {}

#[service(instances(S<4>))]
impl<const N: usize> S<N> {}

#[service(instances(Other = Table<4>))]
impl<const N: usize> S<N> {}

#[service(instances(Short = S<4>))]
impl<const N: usize, const M: usize> S<N, M> {}

#[derive(State)]
struct Plain;

#[service(instances(Alias = Plain))]
impl Plain {}

struct Borrows<'a, T>(&'a T);

#[service(instances(Forever = Borrows<'static, u32>))]
impl<'a, T> Borrows<'a, T> {}

struct Holds<T>(T);

#[service(instances(Nested = Holds<[u32; 2]>))]
impl<T> Holds<[T; 2]> {}

fn main() {}
