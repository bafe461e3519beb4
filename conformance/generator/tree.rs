//! A program's syntax tree.
//!
//! Every name that a program defines is a word, an underscore and a number of its own, such as `value_7`. So a name
//! means one thing in the whole program, and the text of a node shows which names it needs.

use std::collections::HashSet;

use super::types::Type;

/// Stands for the next child in a node's text.
pub const HOLE: char = '@';

/// What a node is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It has a value, and no effect.
    Expression(Type),
    /// An expression with no operands and no names.
    Constant(Type),
    /// Its children are statements.
    Block,
    /// A `let` or a function, which has no effect unless its first name is used.
    Definition,
    /// Any other statement.
    Statement,
}

#[derive(Clone, Debug)]
pub struct Node {
    /// Its place in the program as generated, which reductions do not change.
    pub id: u32,
    pub role: Role,
    /// Its source, with a hole for each child. A block has none.
    pub text: String,
    pub children: Vec<Node>,
    /// The variables, functions and labels that it defines.
    pub defines: Vec<String>,
}

impl Node {
    pub fn new(role: Role, text: impl Into<String>, children: Vec<Node>) -> Self {
        Self { id: 0, role, text: text.into(), children, defines: Vec::new() }
    }

    pub fn defining(mut self, names: impl IntoIterator<Item = String>) -> Self {
        self.defines.extend(names);
        self
    }

    /// Gives this node and those below it their ids, from `next` on.
    pub fn number(&mut self, next: &mut u32) {
        self.id = *next;
        *next += 1;
        self.children.iter_mut().for_each(|child| child.number(next));
    }

    /// This node, then all those below it.
    pub fn all(&self) -> Vec<&Self> {
        let mut nodes = Vec::new();
        let mut waiting = vec![self];
        while let Some(node) = waiting.pop() {
            nodes.push(node);
            waiting.extend(node.children.iter().rev());
        }
        nodes
    }

    pub fn find_mut(&mut self, id: u32) -> Option<&mut Self> {
        if self.id == id { Some(self) } else { self.children.iter_mut().find_map(|child| child.find_mut(id)) }
    }

    /// The measure that every reduction makes smaller.
    pub fn size(&self) -> usize {
        let own = match self.role {
            Role::Block => 0,
            Role::Constant(_) => 1,
            _ => 2,
        };
        own + self.children.iter().map(Self::size).sum::<usize>()
    }

    pub fn print(&self, to: &mut String) {
        let mut children = self.children.iter();
        for (i, part) in self.text.split(HOLE).enumerate() {
            if i > 0 {
                children.next().expect("each hole has a child").print(to);
            }
            *to += part;
        }
        children.for_each(|statement| statement.print(to));
    }

    /// Removes the statements that need a name which is gone, and the definitions that nothing needs.
    pub fn prune(&mut self) {
        loop {
            let nodes = self.all();
            let defined = nodes.iter().flat_map(|node| node.defines.iter().cloned()).collect();
            let needed = nodes.iter().flat_map(|node| node.needs().map(String::from)).collect();
            let size = self.size();
            self.retain_statements(&defined, &needed);
            if self.size() == size {
                return;
            }
        }
    }

    fn retain_statements(&mut self, defined: &HashSet<String>, needed: &HashSet<String>) {
        if self.role == Role::Block {
            let is_idle = |node: &Self| node.role == Role::Definition && !needed.contains(&node.defines[0]);
            self.children.retain(|node| node.is_complete(defined) && !is_idle(node));
        }
        self.children.iter_mut().for_each(|child| child.retain_statements(defined, needed));
    }

    /// Whether all that it needs is defined, leaving aside the statements within it.
    fn is_complete(&self, defined: &HashSet<String>) -> bool {
        self.role == Role::Block
            || self.needs().all(|name| defined.contains(name)) && self.children.iter().all(|c| c.is_complete(defined))
    }

    /// The names in its own text that it does not define.
    fn needs(&self) -> impl Iterator<Item = &str> {
        let is_name = |word: &&str| word.rsplit_once('_').is_some_and(|(_, number)| number.parse::<u32>().is_ok());
        let words = self.text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        words.filter(is_name).filter(|word| !self.defines.iter().any(|name| name == word))
    }
}
