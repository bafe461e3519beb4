use dwell_gpu::{Block, Events, Flow, Sender, State};

#[derive(State)]
pub struct Counter {
    total: u64,
}

#[dwell_gpu::service(lanes = 64)]
impl Counter {
    fn init(_: &mut Block) -> Self {
        Self { total: 0 }
    }

    /// Adds to the total, and emits and returns the result.
    pub fn add(&mut self, block: &mut Block, totals: Events<u64>, amount: u64) -> u64 {
        self.total += amount;
        totals.emit(block, self.total);
        self.total
    }

    /// Multiplies a number by the total.
    pub fn times(&self, factor: u64) -> u64 {
        self.total * factor
    }

    /// Sends the numbers from 1 to `last`.
    pub async fn count_to(_: Flow<'_, Self>, last: u64, mut numbers: Sender<'_, u64>) {
        for number in 1..=last {
            numbers.send(number).await;
        }
    }

    /// Runs until it is cancelled.
    pub async fn idle(flow: Flow<'_, Self>) {
        loop {
            flow.with(|counter| counter.total).await;
        }
    }
}
