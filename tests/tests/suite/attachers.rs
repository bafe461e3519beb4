//! Processes that attach to a shared service. `deaths.rs` has what happens when one side dies.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use dwell::{Client, Device, Error, Module, Options, Overflow};
use dwell_gpu::Service;
use dwell_tests::services::counter::{Counter, NextCounter};
use dwell_tests::services::described::{Depot, Point, Zone};
use dwell_tests::services::echo::{Echo, weight};
use dwell_tests::services::store::Store;
use dwell_tests::services::stored::Clerk;
use dwell_tests::services::stream::{Stream, scrambled};
use dwell_tests::services::unruly::Unruly;
use futures::executor::block_on;
use tempfile::TempDir;

use crate::processes::{Role, copy, copy_with_path, errors_of, given_path, in_forked_child};
use crate::rig::{Rig, Test, assert_says, eventually, exclusive, leased, line_of, on_threads};

pub const TESTS: &[Test] = crate::tests![
    another_process_makes_every_kind_of_call_with_no_driver,
    a_forked_child_attaches_to_its_parent,
    what_cannot_be_shared_or_attached_to_is_named,
    an_attacher_is_told_what_only_the_owner_can_do,
    an_attacher_follows_the_owners_controls,
    an_attacher_gets_the_report_of_a_panic,
    attachers_and_the_owner_share_the_rings_and_the_places_for_flows,
    a_detached_clients_requests_run_and_its_flows_end,
];

/// Only the superuser can become another user.
pub const SUPERUSER_TESTS: &[Test] = crate::tests![another_user_cannot_attach];

pub const ROLES: &[Role] = crate::tests![call_in_every_way, share_and_fork, attach_as_nobody];

/// A service that is shared at a socket in a folder of its own.
pub struct Shared<S: Service> {
    pub owner: Client<S>,
    pub path: PathBuf,
    pub folder: TempDir,
}

pub fn share<S: Service>(device: &Device, options: Options) -> Result<Shared<S>> {
    let folder = TempDir::new()?;
    let path = folder.path().join("socket");
    Ok(Shared { owner: device.start_with::<S>(options.share(&path))?, path, folder })
}

fn call_with_values(echo: &Client<Echo>) -> Result<()> {
    for len in [0, 1, 33, 1000, 2048] {
        let bytes = Vec::from_iter((0..len).map(|i| (i * 7) as u8));
        let digest = bytes.iter().enumerate().fold(0u64, |sum, (i, &byte)| sum.wrapping_add(weight(i, byte)));
        assert_eq!(echo.digest(&bytes)?, digest);
    }
    let tickets = (0..300).map(|i| echo.request().longest(&[i; 512]).submit()).collect::<Result<Vec<_>, _>>()?;
    for (i, ticket) in (0..300).zip(tickets).rev() {
        assert_eq!(ticket.wait()?, [i; 512]);
    }
    assert_eq!(block_on(echo.request().odd([1, 2, 3, 4, 5]).reply())?, [1, 2, 3, 4, 5]);
    let call_own = |thread| {
        let own = echo.try_clone()?;
        (0..50).try_for_each(|_| own.line([thread as u32; 8]).map(|line| assert_eq!(line, [thread as u32; 8])))?;
        Ok(())
    };
    on_threads(4, call_own).map(drop)
}

fn call_with_buffers(echo: &Client<Echo>) -> Result<()> {
    // The last is larger than a piece of the pool, and each starts in the middle of its allocation.
    for len in [1, 5000, 600_000] {
        let mut from = echo.device().mapped::<u32>(len + 3)?.split_off(3)?;
        let mut to = echo.device().mapped::<u32>(len)?;
        from.write(&Vec::from_iter((0..len as u32).map(|i| i % 1000)))?;
        assert_eq!(echo.reverse(&from, &mut to)?, from.as_slice()?.iter().sum::<u32>());
        assert!(to.as_slice()?.iter().rev().eq(from.as_slice()?));
    }
    Ok(())
}

fn call_in_batches(stream: &Client<Stream>) -> Result<()> {
    assert_eq!(stream.map().scramble(0..40_000)?, Vec::from_iter((0..40_000).map(scrambled)));
    let tickets = (0..2000).map(|x| stream.request().scramble(x).submit()).collect::<Result<Vec<_>, _>>()?;
    (0..).zip(tickets).try_for_each(|(x, ticket)| ticket.wait().map(|reply| assert_eq!(reply, scrambled(x))))?;
    Ok(())
}

fn call_flows(depot: &Client<Depot>) -> Result<()> {
    let points = depot.tour(2.0, 200)?.collect::<dwell::Result<Vec<_>>>()?;
    assert_eq!(points, Vec::from_iter((0..200).map(|i| Point { x: i as f32, y: 2.0 * i as f32 })));
    assert_eq!(block_on(depot.tour(1.0, 100)?.into_async().finish())?, Ok(100));
    assert_eq!(depot.survey(5, |point: Point| Ok(Zone(point.x as u32)))?, Ok(10));
    let endless = depot.request().await_free(1).submit()?;
    endless.cancel();
    assert!(matches!(endless.wait(), Err(Error::Cancelled { .. })));
    Ok(())
}

fn call_in_every_way() -> Result<()> {
    let folder = given_path()?;
    let echo = dwell::attach::<Echo>(folder.join("echo"))?;
    call_with_values(&echo)?;
    call_with_buffers(&echo)?;
    call_in_batches(&dwell::attach::<Stream>(folder.join("stream"))?)?;
    call_flows(&dwell::attach::<Depot>(folder.join("depot"))?)?;
    assert!(!std::fs::read_to_string("/proc/self/maps")?.contains("libcuda"), "it has loaded the driver");
    Ok(())
}

fn another_process_makes_every_kind_of_call_with_no_driver(rig: &Rig) -> Result<()> {
    let folder = TempDir::new()?;
    let at = |name| leased(500).share(folder.path().join(name));
    let echo = rig.device.start_with::<Echo>(at("echo"))?;
    let _stream = rig.device.start_with::<Stream>(at("stream").residency(dwell::Residency::Exclusive))?;
    let _depot = rig.device.start_with::<Depot>(at("depot"))?;
    // Later processes get rings that earlier ones have used.
    for round in 1..=3 {
        assert_eq!(errors_of(&mut copy_with_path(rig, "call_in_every_way", folder.path())?)?, "");
        assert_eq!(echo.calls()?, 506 * round);
    }
    Ok(())
}

fn share_and_fork() -> Result<()> {
    let Shared { owner, path, folder: _folder } = share::<Echo>(&Device::best()?, Options::new())?;
    let child = in_forked_child(|| {
        assert!(matches!(owner.nothing(), Err(Error::Forked { .. })));
        let echo = dwell::attach::<Echo>(&path)?;
        call_with_values(&echo)?;
        in_forked_child(|| {
            assert!(matches!(echo.nothing(), Err(Error::Forked { .. })));
            call_with_buffers(&dwell::attach::<Echo>(&path)?)
        })()?;
        Ok(echo.nothing()?)
    });
    child()?;
    assert_eq!(dwell::attach::<Echo>(&path)?.calls()?, 507);
    Ok(())
}

fn a_forked_child_attaches_to_its_parent(rig: &Rig) -> Result<()> {
    assert_eq!(errors_of(&mut copy(rig, "share_and_fork")?)?, "");
    Ok(())
}

fn what_cannot_be_shared_or_attached_to_is_named(rig: &Rig) -> Result<()> {
    let Shared { owner, path, folder } = share::<Echo>(&rig.device, Options::new())?;
    let share_at = |path: &Path| rig.device.start_with::<Counter>(Options::new().share(path));
    assert_eq!(path.metadata()?.permissions().mode() & 0o777, 0o600);
    assert_says(
        dwell::attach::<Counter>(&path),
        &["`Echo`", "socket does not match", "the client has `next()", "`calls()"],
    );
    assert_says(share_at(&path), &["cannot share a service at", "another service is shared there"]);

    let file = folder.path().join("notes");
    assert_says(dwell::attach::<Echo>(&file), &["cannot attach to", "notes: no service is shared there"]);
    std::fs::write(&file, "mine")?;
    assert_says(share_at(&file), &["something other than a socket is there"]);
    assert_says(dwell::attach::<Echo>(&file), &["no service is shared there"]);
    assert_eq!(std::fs::read_to_string(&file)?, "mine");
    assert_says(share_at(&folder.path().join("absent/socket")), &["absent/socket", "No such file"]);
    assert_says(share_at(&folder.path().join("x".repeat(120))), &["108 bytes at most"]);
    assert_says(rig.device.start_with::<Clerk>(Options::new().share(folder.path().join("raw"))), &["raw kernel"]);

    assert_eq!(dwell::attach::<Echo>(&path)?.calls()?, 0);
    drop(owner);
    assert!(!path.exists());
    Ok(())
}

fn an_attacher_is_told_what_only_the_owner_can_do(rig: &Rig) -> Result<()> {
    let store = share::<Store>(&rig.device, Options::new())?;
    let stream = share::<Stream>(&rig.device, Options::new())?;
    let attached = dwell::attach::<Store>(&store.path)?;
    let device = attached.device();
    let file = store.folder.path().join("snapshot");
    let outcomes = [
        (attached.pause(), "pause it"),
        (attached.resume(), "resume it"),
        (attached.stop(), "stop it"),
        (attached.restart().map(drop), "restart it"),
        (attached.upgrade(&Module::of::<Store>()), "upgrade it"),
        (attached.snapshot(&file), "take a snapshot"),
        (attached.exchange(device.mapped(1)?).map(drop), "`Kept`"),
        (device.upload(&[1u8]).map(drop), "make a mapped one"),
        (device.start::<Echo>().map(drop), "start services"),
        (dwell::attach::<Stream>(&stream.path)?.events(Overflow::Lose).map(drop), "receive its events"),
    ];
    for (outcome, what) in outcomes {
        assert_says(outcome, &["only the owner can", what]);
    }
    assert!(matches!(attached.sum(&rig.device.mapped(1)?), Err(Error::WrongDevice { .. })));
    assert_eq!((attached.sum(&device.mapped(1)?)?, device.to_string()), (0, rig.device.to_string()));
    Ok(())
}

fn an_attacher_follows_the_owners_controls(rig: &Rig) -> Result<()> {
    let options = Options::new().park_after(Some(Duration::from_millis(5)));
    let Shared { owner, path, folder: _folder } = share::<Counter>(&rig.device, options)?;
    let attached = dwell::attach::<Counter>(&path)?;
    let await_parks =
        |parks| eventually("it has parked", || attached.stats().parks >= parks && !owner.stats().resident);
    await_parks(1)?;
    assert_eq!(attached.next()?, [1, 1, 1]);
    await_parks(2)?;
    // Nobody waits for this one.
    drop(attached.request().next().submit()?);
    eventually("the request has run", || attached.stats().queued == 0)?;

    owner.pause()?;
    let expired =
        attached.request().next().expire_after(Duration::from_millis(5)).submit().and_then(dwell::Ticket::wait);
    assert!(matches!(expired, Err(Error::Expired { .. })));
    attached.set_timeout(Duration::from_millis(300));
    assert_says(attached.next(), &["`Counter::next` did not finish", "the service is paused"]);
    attached.set_timeout(Duration::from_secs(20));
    owner.resume()?;
    owner.upgrade(&Module::of::<NextCounter>())?;
    assert_eq!(attached.next()?, [4, 4, 2]);
    assert_eq!(attached.stats().requests, 5);

    let _restarted = owner.restart()?;
    let stopped = attached.next().unwrap_err();
    assert!(matches!(stopped, Error::Stopped { .. }) && stopped.never_ran(), "{stopped}");
    assert_eq!(dwell::attach::<Counter>(&path)?.next()?, [1, 1, 2]);
    Ok(())
}

fn an_attacher_gets_the_report_of_a_panic(rig: &Rig) -> Result<()> {
    let unruly = share::<Unruly>(&rig.device, Options::new())?;
    let [culprit, bystander] = [dwell::attach::<Unruly>(&unruly.path)?, dwell::attach::<Unruly>(&unruly.path)?];
    let place = format!("unruly.rs:{}", line_of("unruly", "this lane was told to fail"));
    for outcome in [culprit.fail_in(5, 5), bystander.get(0), unruly.owner.get(0)] {
        assert_says(outcome, &["`Unruly::fail_in` panicked", "lane 5", &place]);
    }
    Ok(())
}

fn attachers_and_the_owner_share_the_rings_and_the_places_for_flows(rig: &Rig) -> Result<()> {
    let Shared { owner, path, folder: _folder } = share::<Depot>(&rig.device, Options::new())?;
    let first = dwell::attach::<Depot>(&path)?;
    // A process gets further rings only while half are free, and its first while any is.
    let mut others = Vec::from_iter(std::iter::from_fn(|| first.try_clone().ok()));
    assert_eq!(others.len(), 30);
    others.extend((0..32).map(|_| dwell::attach::<Depot>(&path)).collect::<Result<Vec<_>, _>>()?);
    assert!(matches!(owner.try_clone(), Err(Error::TooManyClients { .. })));
    assert_says(dwell::attach::<Depot>(&path), &["have all its 64 pairs of rings"]);
    // It has places for two flows, and would panic at a third.
    let clients = [owner.clone(), first.clone(), others[0].clone(), others[61].clone()];
    let tour = |thread: u64| {
        (0..20)
            .try_for_each(|_| clients[thread as usize].tour(1.0, 70)?.finish().map(|count| assert_eq!(count, Ok(70))))
    };
    on_threads(4, |thread| Ok(tour(thread)?))?;
    drop((first, others, clients));
    assert_eq!(dwell::attach::<Depot>(&path)?.set_tariff(2.0)?, 1.0);
    Ok(())
}

fn a_detached_clients_requests_run_and_its_flows_end(rig: &Rig) -> Result<()> {
    let Shared { owner, path, folder: _folder } = share::<Depot>(&rig.device, exclusive())?;
    let attached = dwell::attach::<Depot>(&path)?;
    let [from, mut to] = [attached.device().mapped::<Point>(1)?, attached.device().mapped(1)?];
    dwell::Handle::pause(&owner)?;
    drop(attached.request().await_free(1).submit()?);
    drop(attached.request().await_free(2).submit()?);
    drop(attached.request().mirror(&from, &mut to).submit()?);
    drop(attached.request().set_tariff(3.0).submit()?);
    drop(attached);
    assert!(matches!(to.as_slice(), Err(Error::BufferBusy { .. })));
    owner.resume()?;
    assert_eq!(owner.tour(1.0, 3)?.finish()?, Ok(3), "the places for flows are free again");
    assert_eq!((owner.set_tariff(1.0)?, to.to_vec()?), (3.0, from.to_vec()?));
    Ok(())
}

fn attach_as_nobody() -> Result<()> {
    // SAFETY: the call has no requirements.
    anyhow::ensure!(unsafe { libc::setuid(65534) } == 0, "cannot become another user");
    assert_says(dwell::attach::<Echo>(given_path()?), &["it belongs to another user"]);
    Ok(())
}

fn another_user_cannot_attach(rig: &Rig) -> Result<()> {
    let echo = share::<Echo>(&rig.device, Options::new())?;
    // Each round takes one more guard away, and the last has only the check of the peer's user.
    for loosened in [None, Some(echo.folder.path()), Some(&echo.path)] {
        loosened.map(|path| std::fs::set_permissions(path, PermissionsExt::from_mode(0o777))).transpose()?;
        errors_of(&mut copy_with_path(rig, "attach_as_nobody", &echo.path)?)?;
    }
    Ok(())
}
