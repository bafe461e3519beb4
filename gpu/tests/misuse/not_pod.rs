use dwell_gpu::{Block, State, service};

#[derive(State)]
struct Borrowed {
    name: &'static str,
}

#[derive(State)]
struct S;

#[service]
impl S {
    fn init(_: &mut Block) -> Self {
        Self
    }

    pub fn set(&mut self, _on: bool) {}
}

fn main() {}
