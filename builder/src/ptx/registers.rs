//! The widths of a function's registers, which an instruction's own type does not always tell.

use std::collections::HashMap;

use dwell_shared::module::ptx::Statement;

/// The bits of each untyped or integer register that a function declares. `%r<9>` declares those that start with `%r`.
pub struct Widths(HashMap<String, u32>);

impl Widths {
    pub fn declared_in(body: &[Statement]) -> Self {
        let declarations = body.iter().filter_map(|statement| statement.text().strip_prefix(".reg .")?.split_once(' '));
        let declared = declarations.filter_map(|(ty, names)| Some((bits(ty)?, names))).flat_map(|(width, names)| {
            names.split(',').filter_map(move |name| Some((name.split(['<', ';']).next()?.trim().to_owned(), width)))
        });
        Self(declared.collect())
    }

    pub fn of(&self, register: &str) -> Option<u32> {
        let family = register.trim_end_matches(|c: char| c.is_ascii_digit());
        self.0.get(register).or_else(|| self.0.get(family)).copied()
    }
}

/// The bits of a type such as `b16`, `u16` or `s16`.
pub fn bits(ty: &str) -> Option<u32> {
    ty.strip_prefix(['b', 'u', 's'])?.parse().ok()
}
