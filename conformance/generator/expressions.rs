//! Generating expressions. Each is written so that it can be an operand or a receiver without further brackets.

use fastrand::Rng;

use super::operators;
use super::tree::{HOLE, Node, Role};
use super::types::{BOOL, NUMBERS, Scalar, Type, U32, pick};

#[derive(Clone)]
pub struct Variable {
    pub name: String,
    pub ty: Type,
}

#[derive(Clone)]
pub struct Function {
    pub name: String,
    pub parameters: Vec<Type>,
    pub result: Type,
}

/// The state of a program that is being written.
pub struct Generator {
    pub rng: Rng,
    /// The few numbers that this program favours, so that operators meet without casts between them.
    pub favourites: Vec<Scalar>,
    /// The variables in scope, oldest first. The first is always a number.
    pub variables: Vec<Variable>,
    pub functions: Vec<Function>,
    /// The labels of the enclosing loops.
    pub loops: Vec<String>,
    /// How many indices enclose the expression that is being written.
    pub open_indices: u32,
    /// Whether `out`, the program's record, is in scope.
    pub has_record: bool,
    /// How many names there are so far.
    pub names: u32,
}

impl Generator {
    pub fn number(&mut self) -> Scalar {
        match self.rng.u8(..6) {
            0 => Scalar(pick(&mut self.rng, &NUMBERS)),
            _ => pick(&mut self.rng, &self.favourites),
        }
    }

    /// An expression whose operators nest about `depth` deep.
    pub fn expression(&mut self, ty: Type, depth: u32) -> Node {
        let callable: Vec<_> = self.functions.iter().filter(|function| function.result == ty).cloned().collect();
        if depth > 0 && !callable.is_empty() && self.rng.u8(..6) == 0 {
            let function = pick(&mut self.rng, &callable);
            return self.call(&function, depth - 1);
        }
        if depth > 0 && self.rng.u8(..12) == 0 {
            let children = vec![self.scalar(BOOL, 1), self.expression(ty, depth - 1), self.expression(ty, depth - 1)];
            return Node::new(Role::Expression(ty), "(if @ { @ } else { @ })", children);
        }
        match ty {
            Type::Scalar(scalar) => self.scalar(scalar, depth),
            _ => self.aggregate(ty),
        }
    }

    pub fn call(&mut self, function: &Function, depth: u32) -> Node {
        let arguments: Vec<_> = function.parameters.iter().map(|&ty| self.expression(ty, depth)).collect();
        let text = format!("{}({})", function.name, vec!["@"; arguments.len()].join(", "));
        Node::new(Role::Expression(function.result), text, arguments)
    }

    pub fn scalar(&mut self, ty: Scalar, depth: u32) -> Node {
        let Some(depth) = depth.checked_sub(1) else { return self.leaf(ty) };
        let other = self.number();
        match self.rng.u8(..10) {
            _ if ty == BOOL => {
                let of = if self.rng.u8(..6) == 0 { BOOL } else { other };
                let pattern = operators::test(&mut self.rng, of);
                self.apply(ty, &pattern, of, depth.max((of == BOOL).into()))
            }
            0..3 if other != ty => cast(self.scalar(other, depth.max(1)), ty),
            3 => self.bit_cast(ty, depth),
            _ => {
                let pattern = operators::arithmetic(&mut self.rng, ty);
                self.apply(ty, &pattern, ty, depth)
            }
        }
    }

    /// An index below `len`, as the text round its hole and the operand for that.
    pub fn index(&mut self, len: usize) -> (String, Node) {
        let ty = self.number();
        let depth = self.rng.u32(..2);
        // Among many arrays, indices within indices would never end.
        let operand = if self.open_indices == 2 {
            let Variable { name, ty } = &self.variables[0];
            Node::new(Role::Expression(*ty), name, vec![])
        } else {
            self.open_indices += 1;
            let operand = self.scalar(ty, depth);
            self.open_indices -= 1;
            operand
        };
        (format!("[@ as usize % {len}]"), operand)
    }

    /// A variable, or a field or element of one, that can be read or assigned. Recent variables are likelier.
    pub fn place(&mut self) -> (Scalar, String, Vec<Node>) {
        let count = self.variables.len();
        let Variable { name, ty } = self.variables[self.rng.usize(..count).max(self.rng.usize(..count))].clone();
        match ty {
            Type::Scalar(scalar) => (scalar, name, vec![]),
            Type::Array(element, len) => {
                let (text, index) = self.index(len);
                (element, name + &text, vec![index])
            }
            Type::Tuple(fields) => {
                let i = self.rng.usize(..3);
                (fields[i], format!("{name}.{i}"), vec![])
            }
            Type::Pair([first, _]) if self.rng.bool() => (first, name + ".first", vec![]),
            Type::Pair([_, second]) => (second, name + ".second", vec![]),
            Type::Choice(_) => self.place(),
        }
    }

    /// Gives a pattern its operands.
    fn apply(&mut self, result: Scalar, pattern: &str, of: Scalar, depth: u32) -> Node {
        let mut operands = Vec::new();
        for (i, part) in pattern.split(HOLE).skip(1).enumerate() {
            let depth = if i == 0 { depth } else { self.rng.u32(..=depth) };
            operands.push(self.expression(Type::Scalar(if part.starts_with('n') { U32 } else { of }), depth));
        }
        Node::new(Role::Expression(Type::Scalar(result)), pattern.replace("@t", "@").replace("@n", "@"), operands)
    }

    /// A float from an integer's bits, or an integer from some of a float's.
    fn bit_cast(&mut self, ty: Scalar, depth: u32) -> Node {
        let role = Role::Expression(Type::Scalar(ty));
        if ty.is_float() {
            let bits = self.scalar(Scalar::named('u', ty.bits()), depth);
            return Node::new(role, format!("{}::from_bits(@)", ty.0), vec![bits]);
        }
        let float = Scalar::named('f', pick(&mut self.rng, &[32, 64]));
        let other = self.number();
        // No integer converts to a NaN, so those bits can be used as they are.
        let (text, operand) = match other.is_integer() {
            true => (format!("((@ as {}).to_bits() as {})", float.0, ty.0), other),
            false => (format!("(@.settled().to_bits() as {})", ty.0), float),
        };
        Node::new(role, text, vec![self.scalar(operand, depth)])
    }

    fn leaf(&mut self, ty: Scalar) -> Node {
        if self.rng.u8(..16) == 0 {
            return Node::new(Role::Constant(Type::Scalar(ty)), ty.constant(&mut self.rng), vec![]);
        }
        if self.rng.bool()
            && let Some(variable) = self.variable(Type::Scalar(ty))
        {
            return variable;
        }
        let (found, text, indices) = self.place();
        cast(Node::new(Role::Expression(Type::Scalar(found)), text, indices), ty)
    }

    fn variable(&mut self, ty: Type) -> Option<Node> {
        let names: Vec<_> = self.variables.iter().filter(|variable| variable.ty == ty).map(|v| &v.name).collect();
        Some(Node::new(Role::Expression(ty), self.rng.choice(names)?, vec![]))
    }

    fn aggregate(&mut self, ty: Type) -> Node {
        if self.rng.u8(..3) == 0
            && let Some(variable) = self.variable(ty)
        {
            return variable;
        }
        let (text, fields) = match ty {
            Type::Scalar(scalar) => ("@".into(), vec![scalar]),
            Type::Array(element, len @ ..5) => (format!("[{}]", vec!["@"; len].join(", ")), vec![element; len]),
            Type::Array(element, len) => (format!("[@; {len}]"), vec![element]),
            Type::Tuple(fields) => ("(@, @, @)".into(), fields.into()),
            Type::Pair(fields) => ("(Pair { first: @, second: @ })".into(), fields.into()),
            // The variant must depend on the input, or the compiler would do away with the enum.
            Type::Choice([a, b, c]) => (
                format!("(match @ % 4 {{ 0 => <{ty}>::Empty, 1 => Choice::One(@), _ => Choice::Two(@, @) }})"),
                vec![U32, a, b, c],
            ),
        };
        let fields = fields.into_iter().map(|field| {
            let depth = (self.rng.u8(..3) == 0).into();
            self.scalar(field, depth)
        });
        Node::new(Role::Expression(ty), text, fields.collect())
    }
}

/// Converts one scalar to another.
pub fn cast(value: Node, to: Scalar) -> Node {
    let (Role::Expression(Type::Scalar(from)) | Role::Constant(Type::Scalar(from))) = value.role else {
        unreachable!("only a scalar is cast")
    };
    let text = match from {
        _ if from == to => return value,
        _ if to == BOOL => "(@ as u8 & 1 == 1)".into(),
        BOOL if to.is_float() => format!("(@ as u8 as {})", to.0),
        _ => format!("(@ as {})", to.0),
    };
    Node::new(Role::Expression(Type::Scalar(to)), text, vec![value])
}
