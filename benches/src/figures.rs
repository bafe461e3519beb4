//! The rows of bench.csv, and the table of ratios.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::{Context, Result};

use crate::timing::median;

/// Each case and metric, and its baselines: the best hand-written form of the job, and what programs do without dwell.
const COMPARISONS: &[(&str, &str, &[&str])] = &[
    ("call_spaced", "p50_us", &["cpp_overlapped_polls_spaced", "cpp_tagged_words_spaced"]),
    ("call_spaced", "p99_us", &["cpp_overlapped_polls_spaced", "cpp_tagged_words_spaced"]),
    ("call", "p50_us", &["cpp_overlapped_polls", "cpp_tagged_words", "cpp_launch_sync"]),
    ("call_63_idle", "p50_us", &["call"]),
    ("call_threads_8", "ns_per_request", &["cpp_poller_each_8"]),
    ("attached_call", "p50_us", &["call"]),
    ("attached_processes_8", "ns_per_request", &["call_threads_8"]),
    ("payload_2048", "p50_us", &["cpp_payload_2048"]),
    ("echo_2048", "p50_us", &["payload_2048"]),
    ("wake", "p50_us", &["cpp_launch_after_idle"]),
    ("stream", "ns_per_request", &["cpp_batches", "cpp_ring"]),
    ("stream_chunks", "ns_per_request", &["cpp_batches"]),
    ("stream_tickets", "ns_per_request", &["stream"]),
    ("callback", "p50_us", &["cpp_tagged_words"]),
    ("fork_join", "p50_us", &["cpp_resident_workers"]),
    ("loop_turn", "p50_us", &["cpp_grid_sync", "cpp_conditional_graph"]),
    ("chain_step", "p50_us", &["loop_turn"]),
    ("team_sync", "p50_us", &["cpp_counter_barrier", "cpp_grid_sync"]),
    ("team_sum", "p50_us", &["cpp_tagged_reduce"]),
    ("team_gather", "p50_us", &["cpp_tagged_gather"]),
    ("team_call", "p50_us", &["cpp_resident_workers"]),
    ("team_call_combined", "p50_us", &["cpp_resident_workers"]),
    ("child_grid", "p50_us", &["cpp_child_grid"]),
    ("bulk", "ns_per_kib", &["cpp_kernel_reads_host"]),
    ("search_digits", "p50_us", &["torch_search_digits", "cpu_search_digits"]),
    ("search_fashion", "p50_us", &["torch_search_fashion", "cpu_search_fashion"]),
    ("lstm_step", "p50_us", &["torch_lstm_step", "cpu_lstm_step"]),
    ("lstm_step", "p99_us", &["torch_lstm_step", "cpu_lstm_step"]),
    ("lstm_back_to_back", "p50_us", &["torch_lstm_back_to_back", "cpu_lstm_back_to_back"]),
    ("solve_iteration", "p50_us", &["torch_cg_iteration", "cpu_cg_iteration"]),
    ("generate_1b", "us_per_token", &["cpp_decode_1b", "cpp_decode_1b_graph", "torch_decode_1b"]),
    ("generate_135m", "us_per_token", &["torch_decode_135m"]),
    ("upload_drop", "p50_us", &["upload_drop_alone"]),
    ("decoder_idiomatic_d5_warp", "us_per_iteration", &["cpp_decoder_d5_warp"]),
    ("decoder_idiomatic_bb72_lane", "us_per_iteration", &["cpp_decoder_bb72_lane"]),
    ("python_call", "p50_us", &["call"]),
    ("python_struct", "p50_us", &["python_call"]),
    ("python_await", "p50_us", &["python_call"]),
    ("python_map", "ns_per_request", &["stream"]),
    ("python_keyed_threads_8", "ns_per_request", &["keyed_threads_8"]),
    ("training_busy", "synchronize_ms", &["training_alone"]),
];
/// Any other case's baselines have its name after one of these.
const PREFIXES: [&str; 2] = ["cpp_", "torch_"];

/// The value of each case's each metric.
#[derive(Default)]
pub struct Figures(BTreeMap<(String, String), f64>);

impl Figures {
    /// Reads rows of `case,metric,value`.
    pub fn parse(rows: &str) -> Result<Self> {
        let parse = |row: &str| {
            let [case, metric, value] = Vec::from_iter(row.split(',')).try_into().ok()?;
            Some(((case.into(), metric.into()), value.parse().ok()?))
        };
        let rows = rows.lines().map(|row| parse(row).with_context(|| format!("{row:?} is not `case,metric,value`")));
        rows.collect::<Result<_>>().map(Self)
    }

    /// Adds or replaces a figure.
    pub fn set(&mut self, case: &str, metric: &str, value: f64) {
        self.0.insert((case.into(), metric.into()), value);
    }

    /// The figure, if it has been measured.
    pub fn get(&self, case: &str, metric: &str) -> Option<f64> {
        self.0.get(&(case.into(), metric.into())).copied()
    }

    /// Adds all of another's.
    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Its rows.
    pub fn rows(&self) -> String {
        self.0.iter().map(|((case, metric), value)| format!("{case},{metric},{value}\n")).collect()
    }

    /// The medians of several runs, and rows of `case,metric,value,least,most`.
    pub fn of_runs(runs: &[Self]) -> (Self, String) {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        runs.iter().flat_map(|run| &run.0).for_each(|(key, &value)| all.entry(key.clone()).or_default().push(value));
        let row = |((case, metric), values): (&(String, String), &Vec<f64>)| {
            let [least, most] = [f64::min, f64::max].map(|pick| values.iter().copied().fold(values[0], pick));
            format!("{case},{metric},{},{least},{most}\n", median(values))
        };
        let rows = all.iter().map(row).collect();
        (Self(all.into_iter().map(|(key, values)| (key, median(&values))).collect()), rows)
    }

    /// A table of each case beside each of its baselines that has been measured too.
    pub fn ratios(&self) -> String {
        let listed =
            COMPARISONS.iter().flat_map(|&(case, metric, all)| all.iter().map(move |&one| (case, metric, one.into())));
        let others =
            self.0.keys().filter(|(case, metric)| metric == "p50_us" && COMPARISONS.iter().all(|own| own.0 != case));
        let others =
            others.flat_map(|(case, metric)| PREFIXES.map(|prefix| (&**case, &**metric, format!("{prefix}{case}"))));
        let mut table =
            format!("{:28} {:17} {:>9}   {:28} {:>9} {:>7}\n", "case", "metric", "", "baseline", "", "ratio");
        for (case, metric, baseline) in listed.chain(others) {
            if let Some((ours, theirs)) = self.get(case, metric).zip(self.get(&baseline, metric)) {
                let ratio = ours / theirs;
                let _ = writeln!(table, "{case:28} {metric:17} {ours:9.2}   {baseline:28} {theirs:9.2} {ratio:7.2}");
            }
        }
        table
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_runs_give_their_median_its_spread_and_the_ratios_of_those() {
        let run = |call| {
            Figures::parse(&format!("call,p50_us,{call}\ncpp_launch_sync,p50_us,8\nsort,p50_us,6\ncpp_sort,p50_us,4"))
        };
        let (medians, rows) = Figures::of_runs(&[2.5, 1.0, 2.0].map(|call| run(call).unwrap()));
        assert!(rows.starts_with("call,p50_us,2,1,2.5\n"), "{rows}");
        let table = medians.ratios();
        let lines = Vec::from_iter(table.lines().skip(1).map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
        assert_eq!(lines, ["call p50_us 2.00 cpp_launch_sync 8.00 0.25", "sort p50_us 6.00 cpp_sort 4.00 1.50"]);
        assert!(Figures::parse("call,2").is_err());
    }
}
