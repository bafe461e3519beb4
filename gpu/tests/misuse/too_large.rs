use dwell_gpu::{Block, State, service};

#[derive(State)]
struct S;

#[service]
impl S {
    fn init(_: &mut Block) -> Self {
        Self
    }

    pub fn request(&mut self, _flag: u8, _data: &[u32; 512]) {}

    pub fn reply(&mut self) -> [u8; 2049] {
        [0; 2049]
    }
}

fn main() {}
