//! Cutting out the code that some kernels can reach. The driver compiles all that it is given, used or not.

use alloc::vec::Vec;

use super::{CallGraph, Item, Ptx, Statement};

impl Ptx {
    /// The file with only what these kernels and variables need.
    ///
    /// A function whose address is taken and that nothing can call keeps its name and loses its code. Most
    /// formatting code goes that way: the arguments of a panic point to it, and the panic handler runs none.
    pub fn pruned<'k>(&self, roots: impl IntoIterator<Item = &'k str>) -> Self {
        let graph = CallGraph::new(self, roots);
        let keep = |item: &Item| match &item.body {
            Some(_) if !graph.runs(&item.name) => {
                Item { name: item.name.clone(), head: item.head.clone(), body: Some(Statement::parse("exit;")) }
            }
            _ => item.clone(),
        };
        let needed = self.items.iter().filter(|item| item.name.is_empty() || graph.mentions(&item.name));
        Self { items: Vec::from_iter(needed.map(keep)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_no_root_reaches_goes_and_a_function_that_is_only_pointed_to_is_emptied() {
        let whole = Ptx::parse(
            ".target sm_80
            .extern .func outside();
            .func used();
            .global .u32 manifest = 1;
            .global .u32 only_for_format = 2;
            .func format() { ld.global.u32 %r1, [only_for_format]; }
            .global .u64 arguments[1] = {format};
            .visible .func exported() { call outside; }
            .visible .entry other() { call exported; }
            .visible .entry ours() { call used; }
            .func used() { mov.b64 %rd1, arguments; }",
        );
        let expected = Ptx::parse(
            ".target sm_80
            .func used();
            .global .u32 manifest = 1;
            .func format() { exit; }
            .global .u64 arguments[1] = {format};
            .visible .entry ours() { call used; }
            .func used() { mov.b64 %rd1, arguments; }",
        );
        assert_eq!(whole.pruned(["ours", "manifest"]), expected);
        assert_eq!(expected.pruned(["ours", "manifest"]), expected);
    }
}
