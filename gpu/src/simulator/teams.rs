//! The hooks through which the simulator watches teams. `hardware/unchecked.rs` documents each.

use core::cell::Cell;
use std::format;

use dwell_shared::team::STUCK;

use super::check::with_races;
use super::state::current;

/// Notes a member's view of a step, and gives another member's if that differs.
fn dissent<T: Copy + PartialEq>(views: &[Cell<Option<(u32, T)>>; 2], step: u32, own: T) -> Option<T> {
    let (other_step, other) = views[step as usize % 2].replace(Some((step, own)))?;
    (other_step == step && other != own).then_some(other)
}

pub fn broadcasts(step: u32, from: usize) {
    let machine = current();
    if let Some(other) = dissent(&machine.team_sources, step, from)
        && let Some(site) = machine.site.get()
    {
        let message = format!("the members disagree on whose value to broadcast: member {from}'s or member {other}'s");
        machine.raise(site.file(), site.line(), &message);
    }
}

pub fn entered_step(step: u32) {
    let machine = current();
    // Collectives on different lines never complete each other, so `still_waits` reports those.
    if let Some(site) = machine.site.get()
        && let Some(other) = dissent(&machine.team_sites, step, site)
        && other.line() == site.line()
    {
        machine.raise(
            site.file(),
            site.line(),
            &format!("the members are in different collectives, at {site} and {other}"),
        );
    }
    with_races(|races| races.entered_step(current().place.get(), step));
}

pub fn passed_step(step: u32, members: u32) {
    with_races(|races| races.passed_step(current().place.get(), step, 1..=members as usize));
}

pub fn signalled(count: u32) {
    with_races(|races| races.signalled(current().place.get(), count as usize));
}

pub fn saw_signals(member: u32, count: u32) {
    with_races(|races| races.saw_signals(current().place.get(), member as usize + 1, count as usize));
}

pub fn still_waits(probe: u64, members: u32) {
    let machine = current();
    let own = machine.place.get() - 1;
    let mut waits = machine.team_waits.borrow_mut();
    if probe != STUCK {
        return waits[own] = (probe, machine.site.get());
    }
    let (latest, site) = waits[own];
    let describe = |member: usize| match waits[member] {
        (probe, Some(site)) if probe == latest => format!("member {member} waits at {}:{}", site.file(), site.line()),
        _ => format!("member {member} has returned"),
    };
    let other = (0..members as usize).find(|&member| waits[member] != (latest, site));
    let other = other.map_or("so do all the others".into(), describe);
    let (file, line) = site.map_or(("", 0), |site| (site.file(), site.line()));
    machine.raise(file, line, &format!("the team is stuck: {}, and {other}", describe(own)));
}
