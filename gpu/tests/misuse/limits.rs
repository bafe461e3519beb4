#![allow(unused)]
use dwell_gpu::{Block, Callback, Flow, Parent, Part, State, info, service};

#[derive(State)]
struct S;

#[service(workers = 1)]
impl S {
    fn init(_: &mut Block) -> Self {
        Self
    }

    #[child]
    fn wide_arguments(_: &mut Block, _: Part, _words: [u32; 161]) {}

    #[child(reduce = |a, _| a)]
    fn wide_result(_: &mut Block, _: Part) -> [u32; 9] {
        [0; 9]
    }

    pub async fn children(flow: Flow<'_, Self>) {
        flow.run(Self::child().wide_arguments([0; 161])).await;
        flow.run(Self::child().wide_result()).await;
    }

    pub async fn large_future(_flow: Flow<'_, Self>, _words: [u32; 400]) {}

    pub async fn large_reply(_flow: Flow<'_, Self>) -> [u32; 33] {
        [0; 33]
    }

    pub async fn large_question(_flow: Flow<'_, Self>, _host: Callback<'_, [u32; 33], u32>) {}

    pub fn long_line(&mut self) {
        info!("{0}{0}{0}{0}{0}{0}{0}{0}{0}", 1);
    }
}

fn main() {}
