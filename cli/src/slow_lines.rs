//! The source lines at which a service's machine code uses its stack, which is in device memory, or yields.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::Result;
use dwell_shared::module::ModuleFile;
use xshell::Shell;

use crate::assembler;

/// The lines of one kind that are shown.
const SHOWN: usize = 8;

/// A file and a line in it.
pub type Line = (String, u32);

#[derive(Default)]
pub struct SlowLines {
    /// For each line, the loads and stores of the stack that the PTX asks for.
    arrays: BTreeMap<Line, usize>,
    /// Those that the assembler has added.
    spills: BTreeMap<Line, usize>,
    /// The lines of loops that the assembler takes for waits. Those of dwell's own loop are at the service's attribute.
    pub yields: BTreeSet<Line>,
}

impl SlowLines {
    /// Examines a module of one service, whose PTX has source lines.
    pub fn find(sh: &Shell, module: &ModuleFile, sm: u32) -> Result<Self> {
        Ok(Self::read(&assembler::image(module, sm)?.ptx, &assembler::listing(sh, module, sm)?))
    }

    fn read(ptx: &str, listing: &str) -> Self {
        let with_arrays = lines_with_arrays(ptx);
        let mut found = Self::default();
        let mut current = None;
        for text in listing.lines() {
            if let Some((file, rest)) =
                text.split_once("//## File \"").and_then(|(_, rest)| rest.split_once("\", line "))
            {
                let number = rest.split(' ').next().and_then(|number| number.parse().ok()).filter(|&number| number > 0);
                current = number.map(|number| (file.to_owned(), number)).or(current);
            } else if text.split([' ', '.']).any(|word| word == "LDL" || word == "STL")
                && let Some(line) = &current
            {
                let kind = if with_arrays.contains(line) { &mut found.arrays } else { &mut found.spills };
                *kind.entry(line.clone()).or_default() += 1;
            } else if text.contains(" YIELD ") {
                found.yields.extend(current.clone());
            }
        }
        found
    }
}

/// The lines at which the PTX itself uses the stack.
fn lines_with_arrays(ptx: &str) -> BTreeSet<Line> {
    let files = ptx.lines().filter_map(|text| text.strip_prefix(".file ")?.split_once(' '));
    let files = BTreeMap::from_iter(files.map(|(index, name)| (index, name.trim_matches('"'))));
    let mut lines = BTreeSet::new();
    let mut current = None;
    for text in ptx.lines() {
        if let [".loc", file, number, _] = Vec::from_iter(text.split(' '))[..] {
            current = files.get(file).zip(number.parse().ok().filter(|&number| number > 0)).or(current);
        } else if text.contains("ld.local") || text.contains("st.local") {
            lines.extend(current.map(|(&file, number)| (file.to_owned(), number)));
        }
    }
    lines
}

impl fmt::Display for SlowLines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (kind, lines) in [("stack array", &self.arrays), ("spill", &self.spills)] {
            let mut lines = Vec::from_iter(lines);
            lines.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
            for ((file, number), count) in lines.iter().take(SHOWN) {
                writeln!(f, "    {kind} at {}:{number}, loads and stores: {count}", file.trim_start_matches("./"))?;
            }
            if lines.len() > SHOWN {
                writeln!(f, "    and {kind}s at {} more", lines.len() - SHOWN)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_access_is_an_array_where_the_ptx_has_one_and_otherwise_a_spill() {
        let ptx = ".loc 1 5 0\nst.local.b32 [%rd1],%r1;\n.loc 1 9 0\nadd.s32 %r1,%r1,1;\n.file 1 \"my src/lib.rs\"\n";
        let listing = "\t//## File \"my src/lib.rs\", line 5
            /*0010*/ STL.64 [R1], R2 ;
            /*0020*/ LDS R2, [R4] ;
            //## File \"my src/lib.rs\", line 9
            /*0030*/ @P0 LDL.LU R2, [R1+0x8] ;
            //## File \"my src/lib.rs\", line 0
            /*0040*/ STL [R1+0x8], R2 ;";
        assert_eq!(
            SlowLines::read(ptx, listing).to_string(),
            "    stack array at my src/lib.rs:5, loads and stores: 1\n    spill at my src/lib.rs:9, loads and stores: 2\n"
        );
    }
}
