//! Generating statements, functions and whole programs.

use fastrand::Rng;

use super::expressions::{Function, Generator, Variable};
use super::tree::{Node, Role};
use super::types::{BOOL, NUMBERS, Scalar, Type, U32, pick};

/// A program, as its parameters and its body: `(value_0: i8, ..) => { .. }`.
pub fn program(seed: u64) -> Node {
    let mut rng = Rng::with_seed(seed);
    let favourites = (0..rng.usize(2..5)).map(|_| Scalar(pick(&mut rng, &NUMBERS))).collect();
    let mut generator = Generator {
        rng,
        favourites,
        variables: Vec::new(),
        functions: Vec::new(),
        loops: Vec::new(),
        open_indices: 0,
        has_record: false,
        names: 0,
    };
    let mut program = generator.program();
    program.number(&mut 0);
    program
}

impl Generator {
    fn program(&mut self) -> Node {
        let mut body: Vec<_> = (0..self.rng.u8(..3)).map(|_| self.function()).collect();
        let types = [(); 4].map(|()| Type::Scalar(self.number()));
        let (parameters, names) = self.parameters(&types);
        self.has_record = true;
        for _ in 0..2 {
            body.push(self.definition());
        }
        for function in self.functions.clone() {
            let call = self.call(&function, 0);
            body.push(self.define(function.result, call));
        }
        for _ in 0..self.rng.u8(3..6) {
            body.push(self.statement(2));
        }
        body.extend(self.absorb_variables(0));
        let text = format!("({parameters}) => {{\n{}let mut out = Record::EMPTY;\n@out\n}}", mutable(&names));
        Node::new(Role::Statement, text, vec![Node::new(Role::Block, "", body)]).defining(names)
    }

    /// A function, which may call those before it.
    fn function(&mut self) -> Node {
        let name = self.name("function");
        let types = [Type::Scalar(self.number()), self.any_type(), self.any_type()][..self.rng.usize(1..4)].to_vec();
        let result = self.any_type();
        let (parameters, names) = self.parameters(&types);
        let body = Node::new(Role::Block, "", vec![self.statement(1)]);
        let value = self.expression(result, if result.scalar().is_some() { 2 } else { 0 });
        let inline = pick(&mut self.rng, &["never", "never", "always"]);
        let copies = mutable(&names);
        let text = format!("#[inline({inline})]\nfn {name}({parameters}) -> {result} {{\n{copies}@@\n}}\n");
        self.variables.clear();
        self.functions.push(Function { name: name.clone(), parameters: types, result });
        Node::new(Role::Definition, text, vec![body, value]).defining([name]).defining(names)
    }

    /// Brings parameters into scope, and returns their list and their names.
    fn parameters(&mut self, types: &[Type]) -> (String, Vec<String>) {
        let names: Vec<_> = types.iter().map(|&ty| self.declare(ty)).collect();
        let list: Vec<_> = names.iter().zip(types).map(|(name, ty)| format!("{name}: {ty}")).collect();
        (list.join(", "), names)
    }

    /// A statement in which blocks nest `depth` deep at most.
    fn statement(&mut self, depth: u32) -> Node {
        let choice = self.variables.iter().rfind(|variable| matches!(variable.ty, Type::Choice(_))).cloned();
        match (self.rng.u8(..if depth > 0 { 18 } else { 10 }), choice) {
            (0, _) if depth > 0 && self.has_record => self.definition(),
            (1 | 2, _) if self.has_record => self.output(),
            (3, _) => self.store_float_bits(),
            (4, _) => self.replace(),
            (10 | 11, _) => {
                let children = vec![self.scalar(BOOL, 1), self.block(depth), self.block(depth)];
                statement("if @ {\n@} else {\n@}\n", children)
            }
            (12..15, _) => self.repetition(depth),
            (15.., Some(Variable { name, ty: Type::Choice(fields) })) => self.match_choice(&name, fields, depth),
            (15, _) => {
                let children = vec![self.scalar(U32, 0), self.block(1), self.block(1), self.block(1)];
                statement("match @ % 7 {\n0 | 5 => {\n@}\n1..=3 => {\n@}\n4 => {\n@}\n_ => {}\n}\n", children)
            }
            _ => self.assignment(),
        }
    }

    /// The body of a statement that may nest `depth` deep.
    fn block(&mut self, depth: u32) -> Node {
        let outer = self.variables.len();
        let mut statements = Vec::new();
        for _ in 0..self.rng.u32(1..=depth) {
            statements.push(self.statement(depth - 1));
        }
        statements.extend(self.absorb_variables(outer));
        if !self.loops.is_empty() && self.rng.u8(..3) == 0 {
            let jump = pick(&mut self.rng, &["break", "continue"]);
            let text = format!("if @ {{ {jump} '{}; }}\n", pick(&mut self.rng, &self.loops));
            // It goes first, where only the outer variables are in scope.
            self.variables.truncate(outer);
            statements.insert(0, statement(text, vec![self.scalar(BOOL, 1)]));
        }
        self.variables.truncate(outer);
        Node::new(Role::Block, "", statements)
    }

    /// Statements that add the variables from `first` on to the digest, so that none is computed in vain.
    fn absorb_variables(&self, first: usize) -> Vec<Node> {
        let read = |Variable { name, ty }: &Variable| Node::new(Role::Expression(*ty), name, vec![]);
        self.variables[first..].iter().map(read).map(absorb).collect()
    }

    fn definition(&mut self) -> Node {
        let ty = self.any_type();
        let value = self.expression(ty, if ty.scalar().is_some() { 2 } else { 0 });
        self.define(ty, value)
    }

    fn define(&mut self, ty: Type, value: Node) -> Node {
        let name = self.declare(ty);
        Node::new(Role::Definition, format!("let mut {name}: {ty} = @;\n"), vec![value]).defining([name])
    }

    /// Most assignments keep something of the old value, so that the code before them still matters.
    fn assignment(&mut self) -> Node {
        let (ty, place, mut children) = self.place();
        let operator = match self.rng.u8(..3) {
            0 => "=",
            _ if ty.is_float() => pick(&mut self.rng, &["+=", "-=", "*="]),
            _ => "^=",
        };
        children.push(self.expression(Type::Scalar(ty), 2));
        statement(format!("{place} {operator} @;\n"), children)
    }

    /// Assigns a whole variable, of whatever type.
    fn replace(&mut self) -> Node {
        let Variable { name, ty } = pick(&mut self.rng, &self.variables);
        statement(format!("{name} = @;\n"), vec![self.expression(ty, 1)])
    }

    /// Stores the low bits of a float straight from its arithmetic, with no choice of a NaN in between.
    fn store_float_bits(&mut self) -> Node {
        let (place, mut children) = match self.place() {
            (ty, place, indices) if ty.is_integer() => (format!("{place} = FLOAT.to_bits() as {}", ty.0), indices),
            _ if self.has_record => {
                (format!("out.{} = FLOAT.to_bits() as _", pick(&mut self.rng, &["byte", "half", "word"])), vec![])
            }
            _ => return self.assignment(),
        };
        let float = Scalar::named('f', pick(&mut self.rng, &[32, 64]));
        children.insert(0, self.scalar(float, 1));
        let name = self.name("float");
        let text = format!("let {name} = @;\nif !{name}.is_nan() {{ {}; }}\n", place.replace("FLOAT", &name));
        statement(text, children).defining([name])
    }

    /// Adds a value to the digest, or stores it in the record.
    fn output(&mut self) -> Node {
        let ty = self.number();
        let value = self.scalar(ty, 2);
        match pick(&mut self.rng, &["", "", "byte", "half", "word", "wide"]) {
            "" => absorb(value),
            field => statement(format!("out.{field} = @ as _;\n"), vec![value]),
        }
    }

    fn repetition(&mut self, depth: u32) -> Node {
        let label = self.name("loop");
        let step = self.name("step");
        let turns = self.rng.u32(2..10);
        let (head, mut children) = match self.rng.u8(..3) {
            0 => (format!("'{label}: for {step} in 0..{turns}u32 {{"), vec![]),
            1 => (format!("'{label}: for {step} in 0..@ % {turns} {{"), vec![self.scalar(U32, 0)]),
            _ => (
                format!("let mut {step} = 0u32;\n'{label}: while {step} < {turns} && @ {{\n{step} += 1;"),
                vec![self.scalar(BOOL, 1)],
            ),
        };
        // The body gets a copy of the count, which it may change.
        let counter = self.number();
        let copy = self.declare(Type::Scalar(counter));
        self.loops.push(label.clone());
        children.push(self.block(depth));
        self.loops.pop();
        self.variables.pop();
        let text = format!("{head}\nlet mut {copy} = {step} as {};\n@}}\n", counter.0);
        statement(text, children).defining([label, step, copy])
    }

    fn match_choice(&mut self, name: &str, fields: [Scalar; 3], depth: u32) -> Node {
        let outer = self.variables.len();
        let a = self.declare(Type::Scalar(fields[0]));
        let one = self.block(depth);
        self.variables.truncate(outer);
        let b = self.declare(Type::Scalar(fields[1]));
        let c = self.declare(Type::Scalar(fields[2]));
        let two = self.block(depth);
        self.variables.truncate(outer);
        let arms =
            format!("Choice::Empty => {{}}\nChoice::One(mut {a}) => {{\n@}}\nChoice::Two(mut {b}, mut {c}) => {{\n@}}");
        statement(format!("match {name} {{\n{arms}\n}}\n"), vec![one, two]).defining([a, b, c])
    }

    fn any_type(&mut self) -> Type {
        match self.rng.u8(..12) {
            0..3 => Type::Array(self.number(), pick(&mut self.rng, &[2, 3, 4, 5, 8, 13])),
            3 => Type::Tuple([self.number(), BOOL, self.number()]),
            4 => Type::Pair([self.number(), self.number()]),
            5 | 6 => Type::Choice([self.number(), self.number(), self.number()]),
            7 => Type::Scalar(BOOL),
            _ => Type::Scalar(self.number()),
        }
    }

    /// Brings a new variable into scope, and returns its name.
    fn declare(&mut self, ty: Type) -> String {
        let name = self.name("value");
        self.variables.push(Variable { name: name.clone(), ty });
        name
    }

    fn name(&mut self, word: &str) -> String {
        self.names += 1;
        format!("{word}_{}", self.names - 1)
    }
}

fn statement(text: impl Into<String>, children: Vec<Node>) -> Node {
    Node::new(Role::Statement, text, children)
}

fn absorb(value: Node) -> Node {
    statement("out.other = @.absorb(out.other);\n", vec![value])
}

/// Statements that make parameters mutable.
fn mutable(names: &[String]) -> String {
    names.iter().map(|name| format!("let mut {name} = {name};\n")).collect()
}
