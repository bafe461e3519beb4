use dwell_gpu::{Block, Callback, Flow, Parent, Part, State, info, service};

#[derive(State)]
struct S;

#[service(lanes = 1024, workers = 512, flows = 32)]
impl S {
    fn init(_: &mut Block) -> Self {
        Self
    }

    #[child(reduce = |a, _| a)]
    fn widest(_: &mut Block, _: Part, _words: [u32; 28]) -> [u32; 8] {
        [0; 8]
    }

    pub async fn flow(flow: Flow<'_, Self>, _host: Callback<'_, [u32; 32], [u32; 32]>) -> [u32; 32] {
        [flow.run(Self::child().widest([0; 28])).await[0]; 32]
    }

    pub fn echo(&mut self, bytes: [u8; 2048]) -> [u8; 2048] {
        info!("{0}{0}{0}{0}{0}{0}{0}{0}", 1);
        bytes
    }
}

fn main() {}
