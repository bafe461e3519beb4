//! Which functions some kernels can run, and which of those call which.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::{Instruction, Item, Ptx, words};

/// The calls among the functions that some kernels can run.
///
/// A call through a pointer counts as a call of every function that fits it and whose address that code can
/// get hold of.
pub struct CallGraph<'a> {
    callees: BTreeMap<&'a str, BTreeSet<&'a str>>,
    /// Those functions, and all that they mention.
    mentioned: BTreeSet<&'a str>,
}

/// How many results and parameters a function has, or a call passes.
type Arity = (usize, usize);

/// What one function or variable refers to.
#[derive(Default)]
struct References<'a> {
    called: Vec<&'a str>,
    /// The variables that it uses, and the functions whose address it takes.
    addressed: Vec<&'a str>,
    pointer_calls: BTreeSet<Arity>,
}

impl<'a> CallGraph<'a> {
    /// The graph of these kernels. One that they launch as a child grid is included.
    pub fn new<'k>(ptx: &'a Ptx, kernels: impl IntoIterator<Item = &'k str>) -> Self {
        // A definition follows its declarations, and so replaces them.
        let declarations = ptx.items.iter().filter(|item| item.body.is_none());
        let items = BTreeMap::from_iter(declarations.chain(ptx.functions()).map(|item| (&*item.name, item)));
        let mut references = BTreeMap::<&str, References>::new();
        let mut pointed_to = BTreeMap::<Arity, BTreeSet<&str>>::new();
        let mut arities_called = BTreeSet::new();
        let mut mentioned = BTreeSet::new();

        let mut open = Vec::from_iter(kernels.into_iter().filter_map(|name| Some(*items.get_key_value(name)?.0)));
        while let Some(name) = open.pop() {
            if references.contains_key(name) {
                continue;
            }
            let own = References::of(items[name], &items);
            mentioned.extend(own.addressed.iter().chain([&name]));
            open.extend(&own.called);
            // A call through a pointer and a function that fits it can be found in either order.
            for &arity in &own.pointer_calls {
                if arities_called.insert(arity) {
                    open.extend(pointed_to.get(&arity).into_iter().flatten());
                }
            }
            for &other in &own.addressed {
                let arity = items[other].has_word(".func").then(|| arity(items[other]));
                if let Some(arity) = arity {
                    pointed_to.entry(arity).or_default().insert(other);
                }
                if arity.is_none_or(|arity| arities_called.contains(&arity)) {
                    open.push(other);
                }
            }
            references.insert(name, own);
        }

        let callees = references.into_iter().filter(|(name, _)| items[name].body.is_some()).map(|(name, own)| {
            let targets = own.pointer_calls.iter().filter_map(|arity| pointed_to.get(arity)).flatten();
            (name, targets.copied().chain(own.called).collect())
        });
        Self { callees: callees.collect(), mentioned }
    }

    /// The functions that can run.
    pub fn functions(&self) -> impl Iterator<Item = &'a str> {
        self.callees.keys().copied()
    }

    /// Whether this function can run.
    pub fn runs(&self, function: &str) -> bool {
        self.callees.contains_key(function)
    }

    /// Whether the code that can run needs this symbol, if only for its address.
    pub fn mentions(&self, name: &str) -> bool {
        self.mentioned.contains(name)
    }

    /// The functions that this one calls itself.
    pub fn callees(&self, function: &str) -> impl Iterator<Item = &'a str> {
        self.callees.get(function).into_iter().flatten().copied()
    }

    /// The functions that this one calls, at any depth. It is among them if it is recursive.
    pub fn below(&self, function: &str) -> BTreeSet<&'a str> {
        let mut open = Vec::from_iter(self.callees(function));
        let mut seen = BTreeSet::new();
        while let Some(callee) = open.pop() {
            if seen.insert(callee) {
                open.extend(self.callees(callee));
            }
        }
        seen
    }

    /// The functions that can call themselves.
    pub fn recursive(&self) -> BTreeSet<&'a str> {
        self.functions().filter(|function| self.below(function).contains(function)).collect()
    }
}

impl<'a> References<'a> {
    fn of(item: &'a Item, items: &BTreeMap<&'a str, &'a Item>) -> Self {
        let is_symbol = |word: &&str| !word.starts_with('%') && items.contains_key(word);
        let initial_value = item.head.split_once('=').map_or("", |(_, value)| value);
        let mut found = Self { addressed: words(initial_value).filter(is_symbol).collect(), ..Self::default() };
        for instruction in item.instructions() {
            if instruction.operation() != "call" {
                found.addressed.extend(instruction.words().filter(is_symbol));
                continue;
            }
            match call(instruction) {
                (target, _) if is_symbol(&target) => found.called.push(target),
                (_, arity) => drop(found.pointer_calls.insert(arity)),
            }
        }
        found
    }
}

/// The target of `call (results), target, (arguments), prototype`, which is a symbol or a register.
fn call(instruction: Instruction<'_>) -> (&str, Arity) {
    let operands = instruction.operands();
    let place = operands.iter().position(|operand| !operand.starts_with('(')).unwrap_or_default();
    let count = |lists: &[&str]| lists.iter().filter(|list| list.starts_with('(')).flat_map(|list| words(list)).count();
    (operands.get(place).unwrap_or(&""), (count(&operands[..place]), count(&operands[place..])))
}

/// Reads `.func (results) name (parameters)`, where either list may be absent.
fn arity(function: &Item) -> Arity {
    let count = |text| words(text).filter(|word| *word == ".param").count();
    let signature = function.head.split_once(".func").unwrap_or_default().1.trim_start();
    let results = signature.strip_prefix('(').and_then(|rest| rest.split_once(')')).map_or(0, |(list, _)| count(list));
    (results, count(signature) - results)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = "
        .func (.param .b32 r) unary(.param .b32 x);
        .func (.param .b32 r) binary(.param .b32 x, .param .b32 y) { call (r), binary, (x, y); }
        .func (.param .b32 r) unnamed(.param .b32 x) { ret; }
        .global .u64 table[2] = {unary, binary};
        .func dispatch() { mov.b64 %rd1, table; call (r), %rd2, (x), prototype; }
        .func (.param .b32 r) unary(.param .b32 x) { call.uni dispatch, (); }
        .func leaf() { ret; }
        .entry grid() { call leaf; }
        .entry through_pointers() { call.uni dispatch, (); }
        .entry launches() { mov.b64 %rd1, grid; mov.b64 %rd2, table; }";

    #[test]
    fn a_call_through_a_pointer_reaches_the_functions_that_fit_it_and_have_their_address_taken() {
        let ptx = Ptx::parse(SAMPLE);
        let graph = CallGraph::new(&ptx, ["through_pointers"]);
        assert_eq!(Vec::from_iter(graph.functions()), ["dispatch", "through_pointers", "unary"]);
        assert_eq!(Vec::from_iter(graph.recursive()), ["dispatch", "unary"]);
        assert!(graph.mentions("binary") && !graph.mentions("unnamed"));
    }

    #[test]
    fn a_target_is_found_whatever_the_order_of_the_call_the_address_and_other_calls() {
        let [calls, takes, other] = ["call (r), %rd2, (x), prototype;", "mov.b64 %rd1, unnamed;", "call leaf;"];
        for [first, second] in [[calls, takes], [takes, calls]] {
            let ptx = Ptx::parse(&alloc::format!(
                "{SAMPLE} .func inner() {{ {other} {second} {other} }}
                .entry outer() {{ {other} {first} call inner; {other} }}"
            ));
            assert!(CallGraph::new(&ptx, ["outer"]).runs("unnamed"), "{first} {second}");
        }
    }

    #[test]
    fn taking_an_address_runs_a_kernel_and_no_other_function() {
        let ptx = Ptx::parse(SAMPLE);
        let graph = CallGraph::new(&ptx, ["launches"]);
        assert_eq!(Vec::from_iter(graph.functions()), ["grid", "launches", "leaf"]);
        assert!(graph.recursive().is_empty());
    }
}
