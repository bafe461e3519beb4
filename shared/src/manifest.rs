//! The manifest: what a service offers and needs, worked out at compile time on each side.
//!
//! The device's copy is embedded in the PTX as text. The host compares that with its own.

use crate::WIRE_VERSION;
use crate::hash::Hash;
use crate::interface::Interface;
use crate::packet::{MAX_INLINE, Span};
use crate::text::Text;

/// The strictest alignment of an argument, a reply or an element.
pub const MAX_ALIGN: usize = 16;
/// An entry point's name with this in front names its manifest in the PTX.
pub const SYMBOL_PREFIX: &str = "manifest_of_";

/// A service's methods and needs.
#[derive(Clone, Copy, Debug)]
pub struct Manifest {
    /// The service type's name.
    pub name: &'static str,
    /// The kernel's symbol.
    pub entry: &'static str,
    /// Lanes in its block.
    pub lanes: usize,
    /// On-chip bytes, the supervisor's included.
    pub on_chip: usize,
    /// Bytes that a hand-off saves besides on-chip memory.
    pub saved: usize,
    /// A hash of the state's layout.
    pub state: u64,
    /// The methods, in the order that numbers them.
    pub methods: &'static [Method],
    /// Types that travel outside calls, named `event` or `shared`.
    pub extras: &'static [Field],
    /// Its flows and children.
    pub concurrency: Concurrency,
    /// Its children's names, in the order that numbers them.
    pub children: &'static [&'static str],
    /// Its doc comments, and the layouts of its types.
    pub interface: Interface,
}

/// What a service needs for flows and children. All zeros is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Concurrency {
    /// How many flows run at once.
    pub flows: usize,
    /// Its worker blocks, or [`Concurrency::ALL`].
    pub workers: usize,
    /// The lanes in each block of a child grid.
    pub grid_lanes: usize,
}

impl Concurrency {
    /// Asks for all the workers that fit.
    pub const ALL: usize = u32::MAX as usize;
}

/// A method's signature.
#[derive(Clone, Copy, Debug)]
pub struct Method {
    /// Its name.
    pub name: &'static str,
    /// Its arguments. Only the last may be a [`Kind::Slice`].
    pub arguments: &'static [Field],
    /// Its reply.
    pub reply: Field,
    /// The error's type, if the reply is a [`Fallible`](crate::fallible::Fallible).
    pub error: Option<Field>,
    /// Whether one lane serves each request, so that requests can come in batches.
    pub per_lane: bool,
    /// Whether it runs as a flow, beside others, so that its reply can come out of order.
    pub is_flow: bool,
}

/// An argument or a reply.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// Its name.
    pub name: &'static str,
    /// The value's or element's type, as the source spells it.
    pub ty: &'static str,
    /// How it travels.
    pub kind: Kind,
    /// The value's or element's size.
    pub size: usize,
    /// The value's or element's alignment.
    pub align: usize,
}

/// How a field travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// One value, inline.
    Value,
    /// Any number of values, inline, up to the packet's end.
    Slice,
    /// A buffer that the handler reads.
    Read,
    /// A buffer that the handler may write.
    Write,
    /// A buffer that changes owner.
    Keep,
    /// A buffer that host and device may both write at any time.
    Share,
    /// The memory of a callback. The field describes its question and its answer together.
    Callback,
    /// The memory of a stream of values to the caller. The field describes one of them.
    Stream,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 8] =
        [Self::Value, Self::Slice, Self::Read, Self::Write, Self::Keep, Self::Share, Self::Callback, Self::Stream];

    /// Its name in a manifest's text.
    pub const fn word(self) -> &'static str {
        match self {
            Self::Value => "value",
            Self::Slice => "slice",
            Self::Read => "read",
            Self::Write => "write",
            Self::Keep => "keep",
            Self::Share => "share",
            Self::Callback => "callback",
            Self::Stream => "stream",
        }
    }
}

impl Field {
    /// Describes a field whose value or element is a `T`.
    pub const fn of<T>(name: &'static str, ty: &'static str, kind: Kind) -> Self {
        Self { name, ty, kind, size: size_of::<T>(), align: align_of::<T>() }
    }

    /// The size and alignment of its fixed part in a packet.
    #[inline(always)]
    pub const fn inline(&self) -> (usize, usize) {
        match self.kind {
            Kind::Value => (self.size, self.align),
            Kind::Slice => (0, self.align),
            Kind::Read | Kind::Write | Kind::Keep | Kind::Share | Kind::Callback | Kind::Stream => {
                (size_of::<Span>(), align_of::<Span>())
            }
        }
    }

    /// Where it starts in a packet whose earlier fields stop at `end`.
    #[inline(always)]
    pub const fn place(&self, end: usize) -> usize {
        let mask = self.inline().1 - 1;
        (end + mask) & !mask
    }

    const fn hash(&self, hash: Hash) -> Hash {
        hash.text(self.ty).number(self.kind as u64).number(self.size as u64).number(self.align as u64)
    }
}

impl Method {
    /// Where argument `index` starts in the request.
    pub const fn offset(&self, index: usize) -> usize {
        self.arguments[index].place(self.end(index))
    }

    /// The request's length, with any slice empty.
    pub const fn fixed_bytes(&self) -> usize {
        self.end(self.arguments.len())
    }

    /// The distance between requests in a batch, which keeps every argument aligned.
    pub const fn stride(&self) -> usize {
        let mut stride = self.fixed_bytes();
        let mut arguments = self.arguments;
        while let [argument, rest @ ..] = arguments {
            stride = argument.place(stride);
            arguments = rest;
        }
        stride
    }

    /// The reply's length.
    pub const fn reply_bytes(&self) -> usize {
        self.reply.inline().0
    }

    /// The request's greatest length.
    pub const fn max_bytes(&self) -> usize {
        match self.arguments {
            [.., Field { kind: Kind::Slice, .. }] => MAX_INLINE,
            _ => self.fixed_bytes(),
        }
    }

    const fn key(&self) -> &'static str {
        match (self.per_lane, self.is_flow) {
            (true, _) => "lane-method",
            (_, true) => "flow",
            _ => "method",
        }
    }

    const fn end(&self, count: usize) -> usize {
        match count.checked_sub(1) {
            Some(last) => self.arguments[last].place(self.end(last)) + self.arguments[last].inline().0,
            None => 0,
        }
    }
}

impl Manifest {
    /// A hash of the methods' names, order and layouts. Argument names are left out.
    pub const fn layout(&self) -> u64 {
        let mut hash = Hash::NEW;
        let mut methods = self.methods;
        while let [method, rest @ ..] = methods {
            hash = method.reply.hash(hash.text(method.name).number(method.arguments.len() as u64));
            let mut arguments = method.arguments;
            while let [argument, rest @ ..] = arguments {
                hash = argument.hash(hash);
                arguments = rest;
            }
            if method.per_lane || method.is_flow {
                hash = hash.text(method.key());
            }
            methods = rest;
        }
        let mut extras = self.extras;
        while let [extra, rest @ ..] = extras {
            hash = extra.hash(hash.text(extra.name));
            extras = rest;
        }
        hash.0
    }

    /// Writes as much of the text form as fits in `out`, and returns its whole length.
    pub const fn write(&self, out: &mut [u8]) -> usize {
        let mut text = Text::new(out);
        text.put("service ").put(self.name).put("\nentry ").put(self.entry);
        text.put("\nwire ").number(WIRE_VERSION as u64).put("\nlanes ").number(self.lanes as u64);
        text.put("\non-chip ").number(self.on_chip as u64).put("\nsaved ").number(self.saved as u64);
        text.put("\nstate ").number(self.state).put("\nlayout ").number(self.layout());
        if self.concurrency.flows > 0 {
            text.put("\nflows ")
                .number(self.concurrency.flows as u64)
                .put("\nworkers ")
                .number(self.concurrency.workers as u64);
            text.put("\ngrid-lanes ").number(self.concurrency.grid_lanes as u64);
        }
        let mut methods = self.methods;
        while let [method, rest @ ..] = methods {
            text.put("\n").put(method.key()).put(" ").put(method.name);
            let mut arguments = method.arguments;
            while let [argument, rest @ ..] = arguments {
                text.put("\nargument ").put(argument.name).field(argument);
                arguments = rest;
            }
            text.put("\nreply").field(&method.reply);
            if let Some(error) = &method.error {
                text.put("\nerror").field(error);
            }
            methods = rest;
        }
        let mut extras = self.extras;
        while let [extra, rest @ ..] = extras {
            text.put("\n").put(extra.name).field(extra);
            extras = rest;
        }
        let mut children = self.children;
        while let [child, rest @ ..] = children {
            text.put("\nchild ").put(child);
            children = rest;
        }
        self.interface.write(text.put("\n"), self.lanes);
        text.length()
    }

    /// The text form, whose length `N` is what [`write`](Self::write) returns.
    pub const fn to_array<const N: usize>(&self) -> [u8; N] {
        let mut out = [0; N];
        assert!(self.write(&mut out) == N);
        out
    }
}

impl Text<'_> {
    const fn field(&mut self, field: &Field) {
        self.put(" ").put(field.kind.word()).put(" ");
        self.number(field.size as u64).put(" ").number(field.align as u64).put(" ").put(field.ty);
    }
}
