//! Naming a program, and shrinking it.

use std::collections::HashSet;
use std::fmt;
use std::str::FromStr;

use super::expressions::cast;
use super::statements;
use super::tree::{Node, Role};
use super::types::Type;

/// A program's seed, and the edits that reduce it. Its text, such as `seed_17_d4_h9t12`, is the name of its case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recipe {
    seed: u64,
    edits: Vec<Edit>,
}

/// A change to the node with some id. If that node is gone, it does nothing, so edits can be combined freely.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Edit {
    /// Deletes a statement, and so all that need it.
    Delete(u32),
    /// Replaces an expression by a constant.
    Constant(u32),
    /// Replaces a node by one below it: a statement by one of its blocks, or an expression by a part of it.
    Hoist(u32, u32),
}

impl Recipe {
    /// The program as it was generated.
    pub fn whole(seed: u64) -> Self {
        Self { seed, edits: Vec::new() }
    }

    /// The program as a line for `shard!`.
    pub fn source(&self) -> String {
        format!("{self}{};\n", text(&self.tree()))
    }

    /// A measure of the program that shrinking makes smaller.
    pub fn size(&self) -> usize {
        self.tree().size()
    }

    fn tree(&self) -> Node {
        let mut tree = statements::program(self.seed);
        self.edits.iter().for_each(|edit| edit.apply(&mut tree));
        tree
    }
}

/// The smallest of some programs.
pub fn smallest(recipes: &[Recipe]) -> Option<&Recipe> {
    recipes.iter().min_by_key(|recipe| recipe.size())
}

/// The programs to try after a round in which these differed. All are smaller than the smallest of those.
///
/// They are that one with each further edit, and with more and more of the edits that worked for the others.
pub fn next_round(differing: &[Recipe]) -> Vec<Recipe> {
    let Some(best) = smallest(differing) else { return Vec::new() };
    let tree = best.tree();
    let mut seen = HashSet::from([text(&tree)]);
    let mut candidates = Vec::new();
    let mut offer = |recipe: &Recipe, reduced: &Node| {
        if reduced.size() < tree.size() && seen.insert(text(reduced)) {
            candidates.push(recipe.clone());
        }
    };

    let mut others: Vec<_> = differing.iter().filter(|other| other.seed == best.seed).collect();
    others.sort_by_cached_key(|other| other.size());
    let mut combined = best.clone();
    let mut reduced = tree.clone();
    for &edit in others.iter().filter_map(|other| other.edits.last()) {
        let mut trial = reduced.clone();
        edit.apply(&mut trial);
        if trial.size() < reduced.size() {
            reduced = trial;
            combined.edits.push(edit);
            offer(&combined, &reduced);
        }
    }

    for edit in tree.all().into_iter().skip(1).flat_map(Edit::all_of) {
        let mut reduced = tree.clone();
        edit.apply(&mut reduced);
        offer(&Recipe { seed: best.seed, edits: [&best.edits[..], &[edit]].concat() }, &reduced);
    }
    candidates
}

fn text(tree: &Node) -> String {
    let mut text = String::new();
    tree.print(&mut text);
    text
}

impl Edit {
    /// The edits of one node.
    fn all_of(node: &Node) -> Vec<Self> {
        let near = node.children.iter().flat_map(|child| [child].into_iter().chain(&child.children));
        let hoists = near.filter(|part| hoisted(node, part).is_some()).map(|part| Self::Hoist(node.id, part.id));
        match node.role {
            Role::Block | Role::Constant(_) => Vec::new(),
            Role::Expression(_) => hoists.chain([Self::Constant(node.id)]).collect(),
            Role::Definition | Role::Statement => hoists.chain([Self::Delete(node.id)]).collect(),
        }
    }

    fn apply(self, tree: &mut Node) {
        let (Self::Delete(id) | Self::Constant(id) | Self::Hoist(id, _)) = self;
        // The root has the program's parameters, and stays.
        let Some(node) = tree.children[0].find_mut(id) else { return };
        let replacement = match (self, node.role) {
            (Self::Delete(_), Role::Definition | Role::Statement) => Some(Node::new(Role::Block, "", vec![])),
            (Self::Constant(_), Role::Expression(ty)) => Some(Node::new(Role::Constant(ty), ty.one(), vec![])),
            (Self::Hoist(_, part), _) => node.all().into_iter().find(|n| n.id == part).and_then(|n| hoisted(node, n)),
            _ => None,
        };
        if let Some(replacement) = replacement {
            *node = Node { id, ..replacement };
            tree.prune();
        }
    }
}

/// What can stand for `node` that is made of only `part`.
fn hoisted(node: &Node, part: &Node) -> Option<Node> {
    match (node.role, part.role) {
        (Role::Statement, Role::Block) => Some(part.clone()),
        (Role::Expression(whole), Role::Expression(ty)) if ty == whole => Some(part.clone()),
        (Role::Expression(whole), Role::Expression(Type::Scalar(_))) => Some(cast(part.clone(), whole.scalar()?)),
        _ => None,
    }
}

impl fmt::Display for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seed_{}", self.seed)?;
        self.edits.iter().try_for_each(|edit| match edit {
            Edit::Delete(id) => write!(f, "_d{id}"),
            Edit::Constant(id) => write!(f, "_c{id}"),
            Edit::Hoist(id, part) => write!(f, "_h{id}t{part}"),
        })
    }
}

/// Reads a seed, or a case's name with or without its group.
impl FromStr for Recipe {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let edit = |text: &str| match text.split_at_checked(1)? {
            ("d", id) => Some(Edit::Delete(id.parse().ok()?)),
            ("c", id) => Some(Edit::Constant(id.parse().ok()?)),
            ("h", ids) => {
                ids.split_once('t').and_then(|(id, part)| Some(Edit::Hoist(id.parse().ok()?, part.parse().ok()?)))
            }
            _ => None,
        };
        let mut parts = name.trim_start_matches("programs::").trim_start_matches("seed_").split('_');
        let seed = parts.next().and_then(|seed| seed.parse().ok());
        let recipe = seed.zip(parts.map(edit).collect()).map(|(seed, edits)| Self { seed, edits });
        recipe.ok_or_else(|| format!("`{name}` is neither a seed nor a program's name, such as `seed_17_d4`"))
    }
}
