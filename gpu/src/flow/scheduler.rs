//! The scheduler's loop, which moves every flow on between two requests.
//!
//! A lone warp takes several cycles for each instruction, so the way from a child's end to the next launch is kept short: the
//! sets of flows stay in registers, and bookkeeping follows the launch.

use dwell_shared::journal::TimelineSpan;
use dwell_shared::mailbox::{Awaiting, LeaseParams};
use dwell_shared::packet::{self, CANCELLED, Header, LINE_WORDS, PacketWord};
use dwell_shared::steps::Atom;

use super::completion::{CompletionWatch, has_lone_child};
use super::ids::{FlowId, FlowSet, bits};
use super::state::{Asking, FlowStage, SchedulerWarp, UNLAUNCHED};
use super::turn::{self, PollsFlows};
use super::{callback, launch, teams};
use crate::context::{self, CurrentRequest, Layout, MailboxRef};
use crate::endpoint::profile;
use crate::hardware;

/// After this many polls in vain, the host is told what each flow waits for.
const QUIET_POLLS: u32 = 256;

/// Moves every flow on, at least once and then until a request waits or no flow is left.
///
/// # Safety
///
/// `service` must be the running one, and `layout` its own.
#[inline(always)]
pub unsafe fn run_flows<S: PollsFlows>(warp: SchedulerWarp, service: &S, mailbox: MailboxRef, layout: Layout) {
    let schedule = warp.role.schedule();
    let mut scheduler = Scheduler {
        warp,
        service,
        mailbox,
        layout,
        live: schedule.live.get(),
        due: schedule.due.get(),
        asking: schedule.asking.get(),
        quiet_polls: 0,
        last_launch: schedule.next_task.get().0 as u32,
    };
    hardware::warp_barrier();
    while !scheduler.live.is_empty() {
        scheduler.give_turns();
        if scheduler.live.is_empty() || !scheduler.grant_turn_to_wait_in() && !scheduler.await_news() {
            break;
        }
    }
    if warp.is_first_lane {
        schedule.due.set(scheduler.due);
        schedule.asking.set(scheduler.asking);
    }
}

/// What the warp keeps in registers while it runs. Every lane has the same values. Only [`run_flows`] makes one, for the
/// running service.
struct Scheduler<'a, S> {
    warp: SchedulerWarp,
    service: &'a S,
    mailbox: MailboxRef,
    layout: Layout,
    live: FlowSet,
    due: FlowSet,
    asking: FlowSet,
    quiet_polls: u32,
    /// The task queue's position after the last round of turns.
    last_launch: u32,
}

impl<S: PollsFlows> Scheduler<'_, S> {
    /// Gives each flow that is due a turn, and then sends its question or its reply if it has one.
    #[inline(always)]
    fn give_turns(&mut self) {
        for flow in core::mem::take(&mut self.due).iter() {
            // SAFETY: the service is the running one, and a flow that is due is live.
            let has_used_its_reads =
                self.warp.is_first_lane && unsafe { turn::take_turn(self.warp.role, self.service, flow) };
            hardware::warp_barrier();
            let has_used_its_reads = hardware::ballot(has_used_its_reads) != 0;
            let record = self.warp.role.record(flow);
            let stage = record.stage.get();
            let unfinished = record.unfinished.get();
            let question = record.question.stage.get();
            self.due = self.due.union(FlowSet::only_if(flow, has_used_its_reads & (stage == FlowStage::Running)));
            if question == Asking::Unsent {
                callback::ask(self.warp, flow);
                self.asking = self.asking.union(FlowSet::only(flow));
            } else if (unfinished != 0) | (question == Asking::Sent) {
                // It becomes due when a child finishes or the answer comes.
            } else if stage == FlowStage::Running {
                // It waits for nothing of ours, so it has yielded.
                self.due = self.due.union(FlowSet::only(flow));
            } else if hardware::ballot(context::has_faulted()) == 0 {
                self.live = self.live.without(FlowSet::only(flow));
                self.reply(flow);
            }
        }
    }

    /// If a flow has just launched a lone child, makes it due at once, so that it can wait for that child inside its turn.
    #[inline(always)]
    fn grant_turn_to_wait_in(&mut self) -> bool {
        let role = self.warp.role;
        let position = role.schedule().next_task.get().0 as u32;
        let has_launched = core::mem::replace(&mut self.last_launch, position) != position;
        let is_quiet = self.due.union(self.asking).is_empty() & !(S::HAS_TEAMS && teams::is_running(role));
        let may_wait = has_launched & has_lone_child(role) & is_quiet & !role.request_waits() & !context::has_faulted();
        if hardware::ballot(!may_wait) != 0 {
            return false;
        }
        self.due = self.live;
        role.schedule().may_wait_in_turn.set(true);
        hardware::warp_barrier();
        hardware::idle(0);
        true
    }

    /// Polls children and callbacks until a flow is due. Returns false instead if a request waits or a lane has panicked.
    #[inline(always)]
    fn await_news(&mut self) -> bool {
        let role = self.warp.role;
        let mut watch = CompletionWatch::new(self.warp);
        let mut has_waiting = role.schedule().waiting_count.get() != 0;
        let mut is_after_turns = true;
        loop {
            let must_leave = role.request_waits() | context::has_faulted();
            // SAFETY: `S` is the running service.
            let resumable = unsafe { watch.poll::<S>() };
            let mut answered = FlowSet::default();
            for flow in self.asking.iter() {
                answered = answered.union(FlowSet::only_if(flow, callback::poll_answer(self.warp, flow)));
            }
            let must_leave = hardware::ballot(must_leave) != 0;
            let news = resumable.union(answered);
            self.due = self.due.union(news);
            self.asking = self.asking.without(answered);
            self.quiet_polls = if news.is_empty() { self.quiet_polls.saturating_add(1) } else { 0 };
            if !news.is_empty() & !(must_leave | has_waiting) {
                return true;
            }
            // Only a turn or a child's end frees a waiting child, but a grid that the device runtime had no room for is tried
            // at every poll, and so is a team whose workers have not all come.
            let is_tried_again = const { S::MANIFEST.concurrency.grid_lanes > 0 }
                || S::HAS_TEAMS && hardware::ballot(teams::lacks_workers(role)) != 0;
            if has_waiting && (core::mem::take(&mut is_after_turns) || !resumable.is_empty() || is_tried_again) {
                hardware::warp_barrier();
                if self.warp.is_first_lane {
                    // SAFETY: `S` is the running service.
                    unsafe { launch::launch_waiting::<S>(role) };
                }
                hardware::warp_barrier();
                watch = CompletionWatch::new(self.warp);
                has_waiting = role.schedule().waiting_count.get() != 0;
            }
            if S::HAS_TEAMS {
                teams::watch(self.warp);
            }
            if self.quiet_polls == QUIET_POLLS {
                report_waits(self.warp, self.mailbox, self.layout);
            }
            hardware::idle(self.quiet_polls);
            if must_leave || !self.due.is_empty() {
                return !must_leave;
            }
        }
    }

    /// Sends the reply of a flow that is no longer live, with one word to a lane, and frees its record.
    #[inline(always)]
    fn reply(&self, flow: FlowId) {
        let role = self.warp.role;
        let record = role.record(flow);
        let i = self.warp.lane() as usize;
        let CurrentRequest { method, id, client, .. } = record.request.get();
        let bytes = record.reply_bytes.get().into();
        let header = match record.stage.get() {
            FlowStage::Cancelled => Header { method: CANCELLED, bytes: 0, id },
            _ => Header { method: method as u16, bytes, id },
        };
        let cursor = role.reply_cursor(client.into());
        let position = cursor.get();
        // SAFETY: the future's place has more than a word for each lane, and now holds the reply or nothing that is in use.
        let payload = unsafe { record.future.get().cast::<u32>().add(i).read() };
        let word = PacketWord::new(position.lap(i), header.side(i), payload);
        record.publish();
        if i < packet::lines(header.bytes.into()) * LINE_WORDS {
            self.mailbox.reply_word(client.into(), position, i).store(word.0);
        }
        hardware::warp_barrier();
        if i == 0 {
            cursor.set(position.after(header.bytes.into()));
            role.schedule().live.set(self.live);
            if context::watch() & LeaseParams::TIMES != 0 {
                let span = TimelineSpan { kind: TimelineSpan::FLOW, track: flow.number() as u8, number: method as u16 };
                // SAFETY: the layout is the service's, and the dispatch accepted this method.
                unsafe { profile::count_served(role.profiler(), self.layout, span, 1, record.started_at.get()) };
            }
        }
    }
}

/// Tells the host what each flow waits for, with one flow to a lane.
#[inline(always)]
pub fn report_waits(warp: SchedulerWarp, mailbox: MailboxRef, layout: Layout) {
    let Some(flow) = FlowId::new(warp.lane(), layout) else { return };
    let record = warp.role.record(flow);
    let CurrentRequest { id, client, .. } = record.request.get();
    let what = match bits(record.unfinished.get()).next() {
        _ if record.question.stage.get() == Asking::Sent => Awaiting::CALLBACK,
        Some(first) => {
            let child = warp.role.child(flow.slot(first));
            let lacks_workers = layout.has_teams && child.entry.get() == UNLAUNCHED && teams::lacks_workers(warp.role);
            child.number.get() + 1 + if lacks_workers { Awaiting::LACKS_WORKERS } else { 0 }
        }
        None => 0,
    };
    mailbox.awaited_by(flow.number()).store(bytemuck::cast(Awaiting { id, client, what }));
}
