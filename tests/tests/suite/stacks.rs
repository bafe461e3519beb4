//! Recursion works to the depth that the options allow, and going deeper is a panic like any other.

use anyhow::{Result, bail, ensure};
use dwell::{Client, Device, Error, Options};
use dwell_gpu::Service;
use dwell_tests::services::counter::Counter;
use dwell_tests::services::deep::{
    Bottomless, Crowded, Deep, DeepGrid, HUGE, HugeArray, MODEST, ModestArray, TOP, descend, rally, sorted_digest,
    wander,
};

use crate::processes::{self, Role};
use crate::rig::{Rig, Test, assert_says, eventually, leased, line_of, under_load};

pub const TESTS: &[Test] = crate::tests![
    recursion_gives_the_hosts_answer_wherever_it_runs,
    lanes_of_a_full_block_each_recurse_in_their_own_way,
    an_overflow_names_the_function_and_ends_only_its_service,
    an_overflow_through_trait_objects_in_a_grid_or_in_init_is_reported,
    a_larger_stack_allows_deeper_recursion,
    every_depth_gives_the_answer_or_a_report,
    a_local_array_needs_no_option,
    a_stack_that_no_lane_can_have_is_refused,
];

pub const SIMULATOR_TESTS: &[Test] =
    crate::tests![a_huge_local_array_overflows_until_the_stack_is_raised, only_a_service_that_recurses_carries_checks,];

pub const GPU_TESTS: &[Test] = crate::tests![large_stacks_are_given_or_refused_with_the_numbers];

pub const ROLES: &[Role] = crate::tests![ask_for_large_stacks];

const DEPTHS: [u32; 4] = [0, 1, 11, 60];
const ENDLESS: u32 = 50_000_000;

type Method = fn(&Client<Deep>, u32) -> dwell::Result<u32>;

const PLACES: [(&str, Method); 5] = [
    ("in_handler", |deep, depth| deep.in_handler(depth)),
    ("in_one_lane", |deep, depth| deep.in_one_lane(depth)),
    ("in_flow", |deep, depth| deep.in_flow(depth)),
    ("in_child", |deep, depth| deep.in_child(depth)),
    ("on_worker", |deep, depth| deep.on_worker(1, depth)),
];

/// What the host gives, on a thread with room for it.
fn expected(depth: u32) -> u32 {
    let thread = std::thread::Builder::new().stack_size(64 << 20).spawn(move || descend(depth, &TOP));
    thread.expect("there is room for a thread").join().expect("it does not panic")
}

fn recursion_gives_the_hosts_answer_wherever_it_runs(rig: &Rig) -> Result<()> {
    let deep = rig.device.start_with::<Deep>(leased(200))?;
    for depth in DEPTHS {
        for (name, method) in PLACES {
            assert_eq!(method(&deep, depth)?, expected(depth), "{name} at depth {depth}");
        }
        assert_eq!(deep.through_objects(depth)?, rally(depth));
        let leases = deep.stats().leases;
        eventually("it has handed over", || deep.in_handler(0).is_ok() && deep.stats().leases > leases)?;
    }
    deep.stop()?;
    let grid = rig.device.start::<DeepGrid>()?;
    for depth in DEPTHS {
        assert_eq!(grid.in_grid(depth)?, expected(depth));
    }
    Ok(())
}

fn lanes_of_a_full_block_each_recurse_in_their_own_way(rig: &Rig) -> Result<()> {
    let crowded = rig.device.start::<Crowded>()?;
    assert_eq!(crowded.map().sort(0..3000)?, Vec::from_iter((0..3000).map(sorted_digest)));
    let depths = || (0..3000).map(|i| i % 47);
    assert_eq!(crowded.map().rally(depths())?, Vec::from_iter(depths().map(rally)));
    Ok(())
}

fn an_overflow_names_the_function_and_ends_only_its_service(rig: &Rig) -> Result<()> {
    under_load(&rig.device.start::<Counter>()?, drop, || {
        let mut deep = rig.device.start::<Deep>()?;
        for (name, method) in PLACES {
            let outcome = method(&deep, ENDLESS);
            let Err(Error::Panicked(panic)) = outcome else { bail!("{name} gave {outcome:?}") };
            assert_eq!(panic.method, name, "{panic}");
            assert!(panic.message.starts_with("stack overflow"), "{panic}");
            // The simulator takes the function from a backtrace, and a release build is stripped.
            if !rig.device.is_simulator() || cfg!(debug_assertions) {
                assert_eq!(panic.message, "stack overflow in `dwell_tests::services::deep::descend`");
            }
            if !rig.device.is_simulator() {
                assert_says(Err::<(), _>(panic), &[&format!("deep.rs:{}", line_of("deep", "pub fn descend"))]);
            }
            deep = deep.restart()?;
            assert_eq!(method(&deep, 5)?, expected(5));
        }
        Ok(())
    })
}

fn an_overflow_through_trait_objects_in_a_grid_or_in_init_is_reported(rig: &Rig) -> Result<()> {
    assert_says(rig.device.start::<Deep>()?.through_objects(ENDLESS), &["`Deep::through_objects`", "stack overflow"]);
    assert_says(rig.device.start::<DeepGrid>()?.in_grid(ENDLESS), &["`DeepGrid::in_grid`", "stack overflow"]);
    assert_says(rig.device.start::<Bottomless>(), &["`Bottomless::init` panicked", "overflow", "stack_size"]);
    assert_eq!(rig.device.start::<Counter>()?.next()?, [1, 1, 1]);
    Ok(())
}

/// The least depth at which the handler overflows, by bisection. Each smaller depth that it tries must be right.
fn first_overflow(device: &Device, stack_size: usize) -> Result<u32> {
    let mut deep = device.start_with::<Deep>(Options::new().stack_size(stack_size))?;
    let mut fits = 0;
    let mut overflows = 1 << 16;
    while fits + 1 < overflows {
        let depth = (fits + overflows) / 2;
        match deep.in_handler(depth) {
            Ok(answer) => {
                assert_eq!(answer, expected(depth));
                fits = depth;
            }
            Err(error) => {
                ensure!(error.to_string().contains("stack overflow"), "depth {depth} gave: {error}");
                overflows = depth;
                deep = deep.restart()?;
            }
        }
    }
    Ok(overflows)
}

fn a_larger_stack_allows_deeper_recursion(rig: &Rig) -> Result<()> {
    // The larger goes first, since a context's stack never shrinks and the smaller limit must hold all the same.
    let deeper = first_overflow(&rig.device, 32 << 10)?;
    let shallower = first_overflow(&rig.device, 16 << 10)?;
    let ratio = f64::from(deeper) / f64::from(shallower);
    assert!((1.7..2.3).contains(&ratio), "16 KiB reach depth {shallower}, and 32 KiB depth {deeper}");
    Ok(())
}

/// With no room at all, the report itself has only the margin that the host adds.
fn every_depth_gives_the_answer_or_a_report(rig: &Rig) -> Result<()> {
    for stack_size in [0, 1, 1000] {
        assert!((1..1 << 16).contains(&first_overflow(&rig.device, stack_size)?));
    }
    Ok(())
}

fn a_local_array_needs_no_option(rig: &Rig) -> Result<()> {
    let modest = rig.device.start_with::<ModestArray>(Options::new().stack_size(0))?;
    assert_eq!(modest.wander(77)?, wander::<MODEST>(77));
    Ok(())
}

fn a_stack_that_no_lane_can_have_is_refused(rig: &Rig) -> Result<()> {
    for bytes in [(512 << 10) + 1, usize::MAX] {
        let refusal = rig.device.start_with::<Deep>(Options::new().stack_size(bytes));
        assert!(matches!(refusal, Err(Error::StackTooLarge { needed, .. }) if needed == bytes));
        assert_says(refusal, &["`Deep` needs", "524288 at most", "`Options::stack_size`"]);
    }
    Ok(())
}

fn a_huge_local_array_overflows_until_the_stack_is_raised(rig: &Rig) -> Result<()> {
    assert_says(rig.device.start::<HugeArray>()?.wander(5), &["`HugeArray::wander` panicked", "stack overflow"]);
    let roomy = rig.device.start_with::<HugeArray>(Options::new().stack_size(64 << 10))?;
    assert_eq!(roomy.wander(5)?, wander::<HUGE>(5));
    Ok(())
}

fn only_a_service_that_recurses_carries_checks(_: &Rig) -> Result<()> {
    let code = |module: Option<&[u8]>| String::from_utf8_lossy(module.expect("it has a build script")).into_owned();
    assert!(code(Deep::MODULE).contains("stacksave"));
    for flat in [code(ModestArray::MODULE), code(Counter::MODULE)] {
        assert!(!flat.contains("stacksave") && !flat.contains("descend"));
    }
    Ok(())
}

/// The smallest stack comes first, so that the driver has given no more than dwell asked for.
fn ask_for_large_stacks() -> Result<()> {
    let device = Device::best()?;
    let counter = device.start::<Counter>()?;
    for stack_size in [0, 1000, 8 << 10] {
        first_overflow(&device, stack_size)?;
    }
    assert_says(device.start_with::<Deep>(Options::new().stack_size(512 << 10)), &["524288 at most"]);
    // Whether these fit depends on the GPU's memory.
    let huge = device.start::<HugeArray>().and_then(|huge| huge.wander(5));
    let deep = device.start_with::<Deep>(Options::new().stack_size(500 << 10)).and_then(|deep| deep.in_handler(2000));
    for (outcome, answer) in [(huge, wander::<HUGE>(5)), (deep, expected(2000))] {
        match outcome {
            Err(Error::StackTooLarge { needed, .. }) => assert!(needed >= 280 << 10),
            other => assert_eq!(other?, answer),
        }
    }
    assert_eq!(counter.next()?, [1, 1, 1]);
    Ok(())
}

/// In another process, since the memory for stacks comes back only when a process ends.
fn large_stacks_are_given_or_refused_with_the_numbers(rig: &Rig) -> Result<()> {
    processes::errors_of(&mut processes::copy(rig, "ask_for_large_stacks")?).map(drop)
}
