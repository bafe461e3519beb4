//! Formatting the device's log lines, and handing them to `tracing`.

use std::collections::HashMap;
use std::fmt::{self, Debug, Display};
use std::sync::{Arc, LazyLock};

use bytemuck::Contiguous;
use dwell_gpu::__private::LINKED_SITES;
use dwell_shared::journal::{LOG_HEAD, LogSite, MAX_LOG_ARGUMENTS, Primitive};
use dwell_shared::module::ModuleFile;
use parking_lot::Mutex;
use tracing::Level;
use tracing::level_filters::LevelFilter;

pub const TARGET: &str = "dwell::device";
/// The device numbers these from 1.
const LEVELS: [Level; 5] = [Level::ERROR, Level::WARN, Level::INFO, Level::DEBUG, Level::TRACE];

/// The text of every site that this program has met. A key is a hash of the text, so builds do not clash.
static SITES: LazyLock<Mutex<HashMap<u64, Arc<str>>>> =
    LazyLock::new(|| Mutex::new(LINKED_SITES.iter().map(|&text| (LogSite::key(text), text.into())).collect()));

/// Learns a module's sites.
pub fn learn(file: &ModuleFile) {
    let texts = file.images.iter().flat_map(|image| image.texts(LogSite::SYMBOL)).flatten();
    SITES.lock().extend(texts.map(|text| (LogSite::key(&text), text.into())));
}

/// The most verbose level that any subscriber wants, or 0.
pub fn wanted_level() -> u64 {
    LEVELS.iter().filter(|&&level| level <= LevelFilter::current()).count() as u64
}

/// A line's words, as [`LOG`](dwell_shared::journal::LOG) lays them out.
pub struct LogLine<'a>(&'a [u32; LOG_HEAD + 2 * MAX_LOG_ARGUMENTS]);

impl<'a> LogLine<'a> {
    pub fn new(words: &'a [u32; LOG_HEAD + 2 * MAX_LOG_ARGUMENTS]) -> Self {
        Self(words)
    }

    fn primitives(&self) -> impl Iterator<Item = Primitive> {
        (0..MAX_LOG_ARGUMENTS).map_while(|i| Primitive::from_integer(self.0[4] >> (4 * i) & 15))
    }

    fn wide(&self, at: usize) -> u64 {
        u64::from(self.0[at + 1]) << 32 | u64::from(self.0[at])
    }

    /// Its length in words, which its first [`LOG_HEAD`] words tell.
    pub fn words(&self) -> usize {
        LOG_HEAD + 2 * self.primitives().count()
    }

    /// How many lines the log had dropped before this one.
    pub fn lost(&self) -> u64 {
        self.0[3].into()
    }

    fn format(&self, site: LogSite<'_>) -> Result<String, formatx::Error> {
        let arguments = self.primitives().zip(site.styles.chars()).enumerate();
        let value = |(i, (primitive, style))| LogValue { primitive, style, bits: self.wide(LOG_HEAD + 2 * i) };
        let values = Vec::from_iter(arguments.map(value));
        let template = formatx::Template::new(site.template)?;
        let mut renderer = template.render();
        values.iter().fold(&mut renderer, |renderer, value| renderer.arg(value)).finish()
    }

    /// Formats the line, and hands it to the current `tracing` subscriber.
    pub fn emit(&self, service: &str) {
        let text = SITES.lock().get(&self.wide(0)).cloned();
        let unknown =
            LogSite { level: 2, file: "", line: 0, styles: "", template: "a line whose text the module lacks" };
        let site = text.as_deref().and_then(LogSite::parse).unwrap_or(unknown);
        let LogSite { file, line, .. } = site;
        let block = self.0[2] >> 16;
        let lane = self.0[2] & 0xffff;
        let message = self.format(site).unwrap_or_else(|error| format!("{} ({error})", site.template));
        macro_rules! emit {
            ($($level:literal),*) => {$(
                if site.level == $level {
                    tracing::event!(target: TARGET, LEVELS[$level - 1], service, file, line, block, lane, "{message}");
                }
            )*};
        }
        emit!(1, 2, 3, 4, 5);
    }
}

/// An argument. `formatx` knows only `Display` and `Debug`, so `style` picks among the other traits.
struct LogValue {
    primitive: Primitive,
    bits: u64,
    style: char,
}

impl LogValue {
    fn write(&self, f: &mut fmt::Formatter<'_>, debug: bool) -> fmt::Result {
        macro_rules! styled {
            ($value:expr $(, $style:literal $trait:ident)*) => {
                match self.style {
                    $($style => fmt::$trait::fmt(&$value, f),)*
                    _ if debug => Debug::fmt(&$value, f),
                    _ => Display::fmt(&$value, f),
                }
            };
        }
        macro_rules! integer {
            ($ty:ty) => {
                styled!((self.bits as $ty), 'x' LowerHex, 'X' UpperHex, 'o' Octal, 'b' Binary, 'e' LowerExp, 'E' UpperExp)
            };
        }
        match self.primitive {
            Primitive::Unsigned => integer!(u64),
            Primitive::I8 => integer!(i8),
            Primitive::I16 => integer!(i16),
            Primitive::I32 => integer!(i32),
            Primitive::I64 => integer!(i64),
            Primitive::F32 => styled!(f32::from_bits(self.bits as u32), 'e' LowerExp, 'E' UpperExp),
            Primitive::F64 => styled!(f64::from_bits(self.bits), 'e' LowerExp, 'E' UpperExp),
            Primitive::Bool => styled!((self.bits != 0)),
            Primitive::Char => styled!(char::from_u32(self.bits as u32).unwrap_or_default()),
        }
    }
}

impl Display for LogValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, false)
    }
}

impl Debug for LogValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, true)
    }
}
