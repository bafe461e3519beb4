//! Overflowing the stack kills the CUDA context. The driver sizes the stack for code without recursion, so only
//! functions that can call themselves need a check.
//!
//! The host sets [`STACK_BYTES_SYMBOL`], and makes the real stack deeper than that by all that a lane can use between
//! two checks. Each lane of a recursive service begins by writing its *floor*: its stack pointer less those bytes.
//! Each recursive function begins by comparing its stack pointer with the floor, and reports if it is lower.
//!
//! The floor is in device memory, since a service may use all of the on-chip memory. A service's kernel and its grids'
//! kernel each write a word of their own, and the check takes the higher, which is safe for both. A kernel that is no
//! service's leaves both at 0, and so passes every check.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use dwell_shared::module::Listing;
use dwell_shared::module::ptx::{CallGraph, Ptx, STACK_BYTES_SYMBOL, Statement};

use crate::rust;

/// The function of `dwell-gpu` that writes the fault record. It takes the address of [`site`]'s bytes.
const REPORT: &str = "dwell_report_overflow";
const FLOORS: &str = "dwell_stack_floors";
/// The first version of PTX with `stacksave`. A crate without recursion stays open to older drivers.
const VERSION: (u32, u32) = (7, 3);

/// `sources` has the file and line of the functions for which those are known.
pub fn insert(ptx: &mut Ptx, services: &[Listing], sources: &BTreeMap<String, (&str, u32)>) -> Result<()> {
    let mut checked = BTreeSet::new();
    let mut prologues = BTreeMap::new();
    for service in services {
        let kernels = Vec::from_iter([service.entry.clone()].into_iter().chain(service.grid_entry()));
        let recursive = CallGraph::new(ptx, kernels.iter().map(String::as_str)).recursive();
        if !recursive.is_empty() {
            prologues.extend(kernels.into_iter().enumerate().map(|(word, kernel)| (kernel, write_floor(word))));
        }
        checked.extend(recursive.into_iter().map(String::from));
    }
    if checked.is_empty() {
        return Ok(());
    }

    let mut declarations = format!(".visible .global .u32 {STACK_BYTES_SYMBOL};.global .align 8 .u32 {FLOORS}[2];");
    for (number, function) in checked.into_iter().enumerate() {
        let (file, line) = sources.get(&function).copied().unwrap_or_default();
        let bytes = Vec::from_iter(site(&function, file, line).iter().map(u8::to_string));
        let symbol = format!("dwell_stack_site_{number}");
        declarations += &format!(".global .align 4 .b8 {symbol}[{}] = {{{}}};", bytes.len(), bytes.join(","));
        prologues.insert(function, check(&symbol));
    }
    super::raise_version(ptx, VERSION);
    ptx.declare(&declarations);
    super::declare_runtime_function(ptx, REPORT)?;
    for item in &mut ptx.items {
        if let (Some(body), Some(prologue)) = (&mut item.body, prologues.get(&item.name)) {
            body.splice(..0, Statement::parse(prologue));
        }
    }
    Ok(())
}

/// What a report says: the line and the lengths of the file's path and the message, as three `u32`s, then both texts.
fn site(function: &str, file: &str, line: u32) -> Vec<u8> {
    let message = format!("stack overflow in `{}`", rust::demangle(function));
    let numbers = [line, file.len() as u32, message.len() as u32].map(u32::to_le_bytes);
    [numbers.as_flattened(), file.as_bytes(), message.as_bytes()].concat()
}

fn write_floor(word: usize) -> String {
    format!(
        "{{.reg .b32 %floor,%room;stacksave.u32 %floor;ld.global.u32 %room,[{STACK_BYTES_SYMBOL}];\
         sub.u32 %floor,%floor,%room;st.global.u32 [{FLOORS}+{}],%floor;}}",
        4 * word
    )
}

fn check(site: &str) -> String {
    format!(
        "{{.reg .b32 %top,%floor<2>;.reg .b64 %site;.reg .pred %fits;.param .b64 site;\
         stacksave.u32 %top;ld.global.v2.u32 {{%floor0,%floor1}},[{FLOORS}];max.u32 %floor0,%floor0,%floor1;\
         setp.ge.u32 %fits,%top,%floor0;@%fits bra $Lfits;\
         cvta.global.u64 %site,{site};st.param.b64 [site],%site;call {REPORT},(site);exit;$Lfits:}}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = ".version 7.0\n.target sm_80\n
        .visible .func dwell_report_overflow(.param .b64 site) { ret; }
        .func leaf() { ret; }
        .func odd();
        .func even() { call odd; call leaf; }
        .func odd() { call even; }
        .visible .entry grid_of_deep() { call odd; }
        .visible .entry deep() { call even; }
        .visible .entry flat() { call leaf; }";

    fn service(entry: &str, grid_lanes: u32) -> Listing {
        let numbers = "wire 1\nlanes 32\non-chip 0\nsaved 0\nstate 0\nlayout 0";
        Listing::parse(&format!("service S\nentry {entry}\n{numbers}\ngrid-lanes {grid_lanes}")).unwrap()
    }

    #[test]
    fn functions_on_a_cycle_check_the_floor_that_their_kernels_write() {
        let mut ptx = Ptx::parse(FILE);
        insert(&mut ptx, &[service("deep", 32), service("flat", 0)], &[("odd".into(), ("a.rs", 9))].into()).unwrap();
        let having = |text: &str| {
            let has = |body: &[Statement]| body.iter().any(|statement| statement.text().contains(text));
            Vec::from_iter(ptx.functions().filter(|item| has(item.body.as_ref().unwrap())).map(|item| &*item.name))
        };
        assert_eq!(having("call dwell_report_overflow"), ["even", "odd"]);
        assert_eq!(having("[dwell_stack_floors+0]"), ["deep"]);
        assert_eq!(having("[dwell_stack_floors+4]"), ["grid_of_deep"]);
        assert_eq!(ptx.directive(".version"), Some("7.3"));
        assert!(ptx.to_string().contains("dwell_stack_site_1[39] = {9,0,0,0,4,0,0,0,23,0,0,0,97,46,114,115,115,116,"));
        assert!(!ptx.pruned(["flat"]).to_string().contains("dwell_stack"));
    }

    #[test]
    fn a_file_whose_services_do_not_recurse_is_unchanged() {
        let mut ptx = Ptx::parse(FILE);
        insert(&mut ptx, &[service("flat", 0)], &BTreeMap::new()).unwrap();
        assert_eq!(ptx, Ptx::parse(FILE));
    }
}
