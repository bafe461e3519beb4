//! The blocks of code in the README and the manual.

/// A fenced block.
pub struct Block<'a> {
    pub language: &'a str,
    pub code: &'a str,
    /// The file that the text before it ends by naming, as in "In `src/lib.rs`:".
    pub file: Option<&'a str>,
}

pub fn blocks(page: &str) -> Vec<Block<'_>> {
    let parts = Vec::from_iter(page.split("\n```"));
    let block = |pair: &[_]| {
        let [before, fenced]: [&str; 2] = pair.try_into().ok()?;
        let (language, code) = fenced.split_once('\n')?;
        let file = before.trim_end().strip_suffix("`:").and_then(|text| text.rsplit_once("In `")).map(|(_, file)| file);
        Some(Block { language, code, file })
    };
    parts.chunks(2).filter_map(block).collect()
}

#[cfg(test)]
mod tests {
    use std::path::{Path, PathBuf};

    use anyhow::Result;
    use xshell::{Shell, cmd};

    use super::*;

    /// The tracked files with an extension, and their texts.
    fn files(extension: &str) -> Result<Vec<(PathBuf, String)>> {
        let sh = Shell::new()?;
        sh.change_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
        let pattern = format!("*.{extension}");
        let paths = cmd!(sh, "git ls-files --cached --others --exclude-standard {pattern}").read()?;
        paths.lines().map(|path| Ok((sh.current_dir().join(path), sh.read_file(path)?))).collect()
    }

    /// Code without its comments and what a formatter may change.
    fn essence(code: &str) -> String {
        let lines = code.lines().filter_map(|line| line.split("//").next());
        lines.flat_map(str::chars).filter(|c| !c.is_whitespace() && *c != ',').collect()
    }

    /// The tour compiles the blocks that name their file.
    #[test]
    fn every_block_of_code_stands_in_a_source_file() -> Result<()> {
        for (language, extension) in [("rust", "rs"), ("c", "c"), ("python", "py")] {
            let sources = Vec::from_iter(files(extension)?.iter().map(|(_, text)| essence(text)));
            let mut count = 0;
            for (path, page) in files("md")? {
                for block in blocks(&page).iter().filter(|block| block.language == language) {
                    let code = essence(block.code);
                    assert!(
                        block.file.is_some() || sources.iter().any(|source| source.contains(&code)),
                        "nothing compiles this from {path:?}:\n{}",
                        block.code
                    );
                    count += 1;
                }
            }
            assert!(count > 0, "no block of {language} was found");
        }
        Ok(())
    }

    #[test]
    fn every_link_leads_somewhere() -> Result<()> {
        let anchor = |heading: &str| {
            heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-', "")
        };
        // A template's links are those of the page that it makes.
        for (path, page) in files("md")?.into_iter().filter(|(path, _)| path.iter().all(|part| part != "templates")) {
            let links = page.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
            for link in links.filter(|link| !link.contains("://")) {
                let (file, place) = link.split_once('#').unwrap_or((link, ""));
                let target =
                    if file.is_empty() { path.clone() } else { path.parent().unwrap_or(Path::new("")).join(file) };
                let text = std::fs::read_to_string(&target).unwrap_or_default();
                let mut headings = text
                    .lines()
                    .filter(|line| line.starts_with('#'))
                    .map(|line| anchor(line.trim_start_matches(['#', ' '])));
                assert!(
                    target.exists() && (place.is_empty() || headings.any(|heading| heading == place)),
                    "{link} in {path:?}"
                );
            }
        }
        Ok(())
    }
}
