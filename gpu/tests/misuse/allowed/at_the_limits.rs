use dwell_gpu::{Block, Callback, Flow, Parent, Part, State, info, service};

#[derive(State)]
struct S;

#[service(lanes = 1024, workers = 512, flows = 32)]
impl S {
    fn init(_: &mut Block) -> Self {
        Self
    }

    #[child(reduce = |a, _| a)]
    fn widest(_: &mut Block, _: Part, _words: [u32; 160]) -> [u32; 8] {
        [0; 8]
    }

    pub async fn flow(flow: Flow<'_, Self>, _host: Callback<'_, [u32; 32], [u32; 32]>) -> [u32; 32] {
        [flow.run(Self::child().widest([0; 160])).await[0]; 32]
    }

    pub fn echo(&mut self, bytes: [u8; 2048]) -> [u8; 2048] {
        info!("{0}{0}{0}{0}{0}{0}{0}{0}", 1);
        bytes
    }

    pub fn follow(&self, link: Link) -> Outcome {
        link[1]
    }
}

/// Names that generated code would like for its type parameters.
type Link = [u32; 2];
type Outcome = u32;

/// Its parameter has a name that generated code would like for itself, and its options come through a macro.
#[derive(State)]
struct Wrapped<Link: State>(Link);

macro_rules! wrapped {
    ($lanes:expr, $workers:expr, $inner:ty) => {
        #[service(lanes = $lanes, workers = $workers, instances(
            /// The only one.
            Only = Wrapped<$inner>,
        ))]
        impl<Link: bytemuck::Pod> Wrapped<Link> {
            const MOST: usize = 1024;

            fn init(_: &mut Block) -> Self {
                Self(Link::zeroed())
            }

            pub fn get(&self) -> Link {
                self.0
            }
        }
    };
}

wrapped!(Self::MOST, all, [u8; 2048]);

fn main() {}
