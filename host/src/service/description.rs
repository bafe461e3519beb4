//! What a running service is: its manifest, its methods and the options that started it.

use dwell_shared::mailbox::{Fault, INIT};
use dwell_shared::manifest::Method;
use dwell_shared::module::Listing;
use dwell_shared::packet::MAX_METHODS;

use crate::mutex::Mutex;
use crate::{Module, Options, Panic};

pub struct Description {
    /// The manifest of the code that it was started with. An upgrade keeps all of it but the names of children.
    pub listing: Listing,
    pub methods: &'static [Method],
    /// Its worker blocks.
    pub workers: usize,
    latest: Mutex<LatestCode>,
}

struct LatestCode {
    /// The options that would start it.
    options: Options,
    listing: Listing,
}

impl Description {
    pub fn new(listing: Listing, methods: &'static [Method], workers: usize, options: Options) -> Self {
        let latest = Mutex::new(LatestCode { options, listing: listing.clone() });
        Self { listing, methods, workers, latest }
    }

    pub fn name(&self) -> &str {
        &self.listing.name
    }

    /// The options that would start the service afresh, with its latest code.
    pub fn latest_options(&self) -> Options {
        self.latest.lock().options.clone()
    }

    pub fn latest_listing(&self) -> Listing {
        self.latest.lock().listing.clone()
    }

    pub fn note_upgrade(&self, module: &Module, listing: Listing) {
        let mut latest = self.latest.lock();
        latest.options.module = Some(module.clone());
        latest.listing = listing;
    }

    /// The method with this number, which may have the flag of a batch.
    pub fn method(&self, number: usize) -> Option<&'static Method> {
        self.methods.get(number % MAX_METHODS)
    }

    /// Its name. A raw kernel has no methods but its `run`.
    pub fn method_name(&self, number: usize) -> &'static str {
        self.method(number).map_or("run", |method| method.name)
    }

    /// The name of a child, which the device numbers from 1.
    pub fn child_name(&self, number_plus_one: u16) -> Option<String> {
        self.latest.lock().listing.children.get(usize::from(number_plus_one.checked_sub(1)?)).cloned()
    }

    /// Turns the device's record of a panic into a report.
    pub fn panic(&self, fault: &Fault) -> Panic {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned();
        Panic {
            service: self.name().into(),
            method: if fault.method == INIT { "init" } else { self.method_name(fault.method as usize) },
            child: self.child_name((fault.method >> 16) as u16),
            block: fault.block,
            lane: fault.lane,
            file: text(&fault.file),
            line: fault.line,
            message: text(&fault.message),
            never_ran: false,
        }
    }
}
