//! A function's basic blocks, its loops, and which of its branches depend on volatile reads.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use dwell_shared::module::ptx::{Instruction, Statement, words};
use petgraph::algo::{dominators, kosaraju_scc};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::Reversed;

/// Statements that run from first to last.
pub struct BasicBlock {
    /// Its place in the body, without its label.
    pub statements: Range<usize>,
    /// The blocks that its last statement can branch to.
    pub targets: Vec<usize>,
    /// Whether the next block can follow it.
    pub falls_through: bool,
}

pub struct ControlFlow<'a> {
    body: &'a [Statement],
    pub blocks: Vec<BasicBlock>,
    /// A node for each block, and one more that follows each `ret`. It has no edge to a block that ends its lane.
    graph: DiGraph<(), ()>,
}

impl<'a> ControlFlow<'a> {
    pub fn new(body: &'a [Statement]) -> Self {
        let mut ranges = Vec::new();
        let mut labels = HashMap::new();
        let mut start = 0;
        for (place, statement) in body.iter().enumerate() {
            let label = statement.text().strip_suffix(':');
            let leaves = statement.instruction().is_some_and(leaves);
            let end = place + usize::from(leaves);
            if (leaves || label.is_some()) && start < end {
                ranges.push(start..end);
            }
            labels.extend(label.map(|label| (label, ranges.len())));
            start = if leaves || label.is_some() { place + 1 } else { start };
        }
        ranges.push(start..body.len());

        let block = |statements: &Range<usize>| {
            let last = body[statements.clone()].last().and_then(Statement::instruction);
            let named = |text: &str| Vec::from_iter(words(text).filter_map(|word| labels.get(word).copied()));
            let targets = match last.map(|last| (last.operation(), last.operands())) {
                Some(("bra", operands)) => named(&operands.concat()),
                // Its label is that of a list of targets.
                Some(("brx", operands)) => {
                    let lists = named(&operands.join(",")).into_iter().filter_map(|list| body.get(ranges[list].start));
                    lists.flat_map(|list| named(list.text())).collect()
                }
                _ => Vec::new(),
            };
            let falls_through = !last.is_some_and(|last| last.guard.is_empty() && leaves(last));
            BasicBlock { statements: statements.clone(), targets, falls_through }
        };
        let mut flow = Self { body, blocks: ranges.iter().map(block).collect(), graph: DiGraph::new() };
        flow.graph = flow.connect();
        flow
    }

    fn connect(&self) -> DiGraph<(), ()> {
        let end = self.blocks.len();
        let mut graph = DiGraph::new();
        (0..=end).for_each(|_| _ = graph.add_node(()));
        for (from, block) in self.blocks.iter().enumerate() {
            let returns = self.last(from).is_some_and(|last| last.operation() == "ret");
            let next = block.targets.iter().copied().chain(block.falls_through.then_some(from + 1));
            for to in next.filter(|&to| to == end || !self.exits(self.landing(to))).chain(returns.then_some(end)) {
                graph.add_edge(NodeIndex::new(from), NodeIndex::new(to), ());
            }
        }
        graph
    }

    pub fn statements(&self, block: usize) -> &'a [Statement] {
        &self.body[self.blocks[block].statements.clone()]
    }

    pub fn last(&self, block: usize) -> Option<Instruction<'a>> {
        self.statements(block).last()?.instruction()
    }

    /// Whether a block always ends its lane.
    pub fn exits(&self, block: usize) -> bool {
        self.last(block).is_some_and(|last| last.operation() == "exit" && last.guard.is_empty())
    }

    /// The block's target if it is nothing but a jump, and otherwise the block itself.
    pub fn landing(&self, block: usize) -> usize {
        match &self.blocks[block] {
            BasicBlock { statements, targets, falls_through: false } if statements.len() == 1 && targets.len() == 1 => {
                targets[0]
            }
            _ => block,
        }
    }

    /// The blocks of each loop.
    pub fn loops(&self) -> Vec<BTreeSet<usize>> {
        let dominators = dominators::simple_fast(&self.graph, NodeIndex::new(0));
        let before = |node| self.graph.neighbors_directed(node, petgraph::Incoming);
        let members = |head: NodeIndex| {
            let is_dominated =
                |&node: &NodeIndex| dominators.dominators(node).is_some_and(|mut all| all.any(|one| one == head));
            let mut open = Vec::from_iter(before(head).filter(is_dominated));
            let mut members = BTreeSet::from([open.first().map(|_| head.index())?]);
            while let Some(node) = open.pop() {
                if members.insert(node.index()) {
                    open.extend(before(node));
                }
            }
            Some(members)
        };
        self.graph.node_indices().filter_map(members).collect()
    }

    /// The blocks that can follow this one, but for those that end their lane.
    pub fn successors(&self, block: usize) -> impl Iterator<Item = usize> {
        self.graph.neighbors(NodeIndex::new(block)).map(NodeIndex::index)
    }

    /// For each block, whether its last statement depends on a volatile or atomic read: by an operand, or because such a read
    /// decides whether the block runs. Values that pass through memory lose the dependence.
    pub fn volatile_endings(&self) -> Vec<bool> {
        let joins = dominators::simple_fast(Reversed(&self.graph), NodeIndex::new(self.blocks.len()));
        let ranks = self.ranks();
        let mut readers = HashMap::<_, Vec<_>>::new();
        let mut writers = HashMap::<_, HashSet<_>>::new();
        let mut open = Vec::new();
        for (block, place, instruction) in (0..self.blocks.len()).flat_map(|block| self.instructions(block)) {
            let sources = instruction.operands().into_iter().skip(usize::from(result(instruction).is_some()));
            for register in sources.chain([instruction.guard]).flat_map(words) {
                readers.entry(register).or_default().push((block, place, instruction));
            }
            for register in results(instruction) {
                writers.entry(register).or_default().insert(self.body[place].text());
            }
            open.extend(is_volatile_read(instruction).then_some((block, place, instruction)));
        }
        // A register that is always written alike has the same value whichever blocks have run.
        let depends_on_path = |&(_, _, instruction): &Placed<'_>| {
            is_branch(instruction) || results(instruction).any(|register| writers[register].len() > 1)
        };

        let mut dependent = HashSet::new();
        let mut decided = HashSet::new();
        while let Some((block, place, instruction)) = open.pop() {
            if !dependent.insert(place) {
                continue;
            }
            let readers = results(instruction).filter_map(|register| readers.get(register)).flatten();
            open.extend(
                readers.filter(|(later, place, _)| ranks[*later] <= ranks[block] && !dependent.contains(place)),
            );
            // A branch decides which blocks run until its paths join again.
            let node = NodeIndex::new(block);
            if is_branch(instruction) && self.graph.neighbors(node).count() > 1 {
                let join = joins.immediate_dominator(node);
                let mut ahead = Vec::from_iter(self.graph.neighbors(node));
                while let Some(next) = ahead.pop() {
                    if Some(next) != join && next.index() < self.blocks.len() && decided.insert(next) {
                        open.extend(self.instructions(next.index()).filter(depends_on_path));
                        ahead.extend(self.graph.neighbors(next));
                    }
                }
            }
        }
        let last = |block: &BasicBlock| block.statements.clone().last();
        self.blocks.iter().map(|block| last(block).is_some_and(|last| dependent.contains(&last))).collect()
    }

    /// For each block, a number that never rises on any path.
    fn ranks(&self) -> Vec<usize> {
        let mut ranks = vec![0; self.graph.node_count()];
        for (rank, component) in kosaraju_scc(&self.graph).into_iter().enumerate() {
            component.into_iter().for_each(|node| ranks[node.index()] = rank);
        }
        ranks
    }

    pub fn instructions(&self, block: usize) -> impl Iterator<Item = Placed<'a>> {
        let placed = move |place: usize| Some((block, place, self.body[place].instruction()?));
        self.blocks[block].statements.clone().filter_map(placed)
    }
}

/// An instruction, after its block and its place in the body.
pub type Placed<'a> = (usize, usize, Instruction<'a>);

fn is_branch(instruction: Instruction<'_>) -> bool {
    matches!(instruction.operation(), "bra" | "brx")
}

/// Whether it can pass control to anything but the next statement.
fn leaves(instruction: Instruction<'_>) -> bool {
    is_branch(instruction) || matches!(instruction.operation(), "ret" | "exit")
}

/// The operand that an instruction writes.
fn result(instruction: Instruction<'_>) -> Option<&str> {
    let first = instruction.operands().first().copied();
    first.filter(|first| !first.starts_with('[') && !is_branch(instruction))
}

/// The registers that an instruction writes.
fn results(instruction: Instruction<'_>) -> impl Iterator<Item = &str> {
    result(instruction).into_iter().flat_map(words)
}

pub fn is_volatile_read(instruction: Instruction<'_>) -> bool {
    let is_ordered = instruction.opcode.split('.').any(|part| matches!(part, "volatile" | "relaxed" | "acquire"));
    instruction.operation() == "atom" || instruction.operation() == "ld" && is_ordered
}
