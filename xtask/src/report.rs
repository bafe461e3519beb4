//! Turns `docs/bench.csv` into the pages that have figures, the plots and the README's figures.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use minijinja::{Environment, UndefinedBehavior};
use xshell::Shell;

use crate::plots;

/// The lines around the README's figures.
const MARKS: [&str; 2] = ["<!-- figures -->\n", "<!-- end of figures -->\n"];

/// The value of each case's each metric.
pub struct Figures(BTreeMap<String, BTreeMap<String, f64>>);

impl Figures {
    fn parse(csv: &str) -> Result<Self> {
        let mut cases = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (number, line) in (1..).zip(csv.lines()).skip(1) {
            let [case, metric, value, ..] = line.split(',').collect::<Vec<_>>()[..] else {
                bail!("line {number} of bench.csv is not `case,metric,value`");
            };
            let value = value.parse().with_context(|| format!("line {number} of bench.csv has no number"))?;
            cases.entry(case.into()).or_default().insert(metric.into(), value);
        }
        Ok(Self(cases))
    }

    pub fn get(&self, case: &str, metric: &str) -> Result<f64> {
        let value = self.0.get(case).and_then(|metrics| metrics.get(metric));
        value.copied().with_context(|| format!("bench.csv has no {metric} for {case}"))
    }

    /// The metric of the cases `PREFIX_N`, in order of `N`.
    pub fn series(&self, prefix: &str, metric: &str) -> Vec<(f64, f64)> {
        let point = |case: &String| Some((case.strip_prefix(prefix)?.parse().ok()?, self.get(case, metric).ok()?));
        let mut points: Vec<(f64, f64)> = self.0.keys().filter_map(point).collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        points
    }

    fn render(&self, template: &str) -> Result<String> {
        let mut engine = Environment::new();
        engine.set_undefined_behavior(UndefinedBehavior::Strict);
        engine.set_trim_blocks(true);
        engine.set_keep_trailing_newline(true);
        engine.add_filter("n", rounded);
        let context = BTreeMap::from([("run", &self.0)]);
        engine.render_str(template, context).context("bench.csv lacks a figure, or the template is wrong")
    }
}

/// About three significant figures, and two decimals at most.
fn rounded(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 99.95) + usize::from(value < 9.995))
}

/// Each generated file's path and text.
fn files(sh: &Shell) -> Result<Vec<(String, String)>> {
    let figures = Figures::parse(&sh.read_file("docs/bench.csv")?)?;
    let readme = sh.read_file("README.md")?;
    let (before, rest) = readme.split_once(MARKS[0]).context("the README has no place for figures")?;
    let (_, after) = rest.split_once(MARKS[1]).context("the README's figures have no end")?;
    let headlines = figures.render(include_str!("../templates/figures.md"))?;
    Ok(vec![
        ("README.md".into(), [before, MARKS[0], &headlines, MARKS[1], after].concat()),
        ("docs/performance.md".into(), figures.render(include_str!("../templates/performance.md"))?),
        ("docs/generate.md".into(), figures.render(include_str!("../templates/generate.md"))?),
        ("docs/plots/latency.svg".into(), plots::latency(&figures)?),
        ("docs/plots/payload.svg".into(), plots::payload(&figures)?),
        ("docs/plots/threads.svg".into(), plots::threads(&figures)?),
    ])
}

pub fn write(sh: &Shell) -> Result<()> {
    for (path, text) in files(sh)? {
        sh.write_file(&path, text)?;
        println!("wrote {path}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_docs_have_the_figures_of_the_stored_run() -> Result<()> {
        let sh = Shell::new()?;
        sh.change_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
        for (path, text) in files(&sh)? {
            assert!(sh.read_file(&path)? == text, "{path} is out of date; run `cargo xtask report`");
        }
        Ok(())
    }

    #[test]
    fn a_missing_figure_is_an_error() -> Result<()> {
        let figures = Figures::parse("case,metric,value\ncall,p50_us,12.345\n")?;
        assert_eq!(figures.render("{{ run.call.p50_us|n }}")?, "12.3");
        assert!(figures.render("{{ run.call.p99_us|n }}").is_err());
        assert!(Figures::parse("case,metric,value\ncall,2\n").is_err_and(|error| error.to_string().contains("line 2")));
        Ok(())
    }
}
