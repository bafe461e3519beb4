//! Handing the device's log lines to C. The library has a `tracing` of its own, and this is its only subscriber.

use std::ffi::{CString, c_char, c_void};
use std::fmt::Debug;
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::RwLock;
use runtime::__private::check_not_forked;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::status::{DwellStatus, Failure, c_string, guard, invalid};

/// One line of a service's log. Its strings last until the logger returns. Later releases may add fields at the end.
#[repr(C)]
pub struct DwellLogLine {
    /// From 1 to 5: error, warning, information, debugging and tracing.
    pub level: u32,
    /// The formatted text.
    pub message: *const c_char,
    /// The service's name.
    pub service: *const c_char,
    /// The source file. It is empty for a line of dwell's own, such as that about lost lines.
    pub file: *const c_char,
    /// The line in it.
    pub line: u32,
    /// The block: 0 for the supervisor, or one more than a worker's number.
    pub block: u32,
    /// The lane that logged.
    pub lane: u32,
}

/// A function, and the address of its data.
type Logger = (unsafe extern "C" fn(*mut c_void, *const DwellLogLine), usize);

/// It is read-locked while the function runs.
static LOGGER: RwLock<Option<Logger>> = RwLock::new(None);
/// An index into [`FILTERS`].
static LEVEL: AtomicU32 = AtomicU32::new(0);
const FILTERS: [LevelFilter; 6] = [
    LevelFilter::OFF,
    LevelFilter::ERROR,
    LevelFilter::WARN,
    LevelFilter::INFO,
    LevelFilter::DEBUG,
    LevelFilter::TRACE,
];

/// Sets the function that gets all services' log lines, or removes it if `logger` is null. `dwell_set_log_level` turns them on.
///
/// It runs on a thread of dwell's, or on one whose call has just failed. This waits for the old function to return, and gives
/// `DWELL_ERROR_BUSY` if that takes a second. Remove it before its library is unloaded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_set_logger(
    logger: Option<unsafe extern "C" fn(data: *mut c_void, line: *const DwellLogLine)>,
    data: *mut c_void,
) -> DwellStatus {
    guard(|| {
        check_not_forked()?;
        let busy = || Failure::new(DwellStatus::DWELL_ERROR_BUSY, "the logger is running");
        *LOGGER.try_write_for(Duration::from_secs(1)).ok_or_else(busy)? = logger.map(|logger| (logger, data as usize));
        Ok(())
    })
}

/// Sets the highest level of line that services work out and send, from 1 to 5, or 0 for none, which is the default.
///
/// A running service follows within two leases, and an exclusive one after its next pause.
#[unsafe(no_mangle)]
pub extern "C" fn dwell_set_log_level(level: u32) -> DwellStatus {
    static SUBSCRIBE: Once = Once::new();
    guard(|| {
        check_not_forked()?;
        if level as usize >= FILTERS.len() {
            return Err(invalid(format!("a level is from 0 to 5, not {level}")));
        }
        LEVEL.store(level, Relaxed);
        SUBSCRIBE.call_once(|| drop(tracing::subscriber::set_global_default(ToLogger)));
        tracing::callsite::rebuild_interest_cache();
        Ok(())
    })
}

struct ToLogger;

impl Subscriber for ToLogger {
    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(FILTERS[LEVEL.load(Relaxed) as usize])
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
    }

    fn event(&self, event: &Event<'_>) {
        let mut fields = LineFields::default();
        event.record(&mut fields);
        let LineFields { message, service, file, line, block, lane } = fields;
        let level = FILTERS.iter().position(|filter| filter == event.metadata().level()).unwrap_or_default() as u32;
        let line = DwellLogLine {
            level,
            message: message.as_ptr(),
            service: service.as_ptr(),
            file: file.as_ptr(),
            line,
            block,
            lane,
        };
        // A logger may make a call that logs in turn.
        if let Some((logger, data)) = *LOGGER.read_recursive() {
            // SAFETY: dwell.h requires that the function can be called with its data until it is replaced, which the lock holds up.
            unsafe { logger(data as *mut c_void, &line) };
        }
    }

    // dwell has no spans.
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

#[derive(Default)]
struct LineFields {
    message: CString,
    service: CString,
    file: CString,
    line: u32,
    block: u32,
    lane: u32,
}

impl Visit for LineFields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        match field.name() {
            "line" => self.line = value as u32,
            "block" => self.block = value as u32,
            "lane" => self.lane = value as u32,
            _ => {}
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" => self.message = c_string(value),
            "service" => self.service = c_string(value),
            "file" => self.file = c_string(value),
            _ => {}
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
