//! Builds users' projects, outside the workspace, and edits them.

mod folder;
mod limits;

use std::fs;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::folder::{Folder, outcome, repository};

/// The projects share a target folder and the names of their packages, so they take turns.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn write_helper(project: &Folder, folder: &str, number: u32) {
    project.write(&format!("{folder}/Cargo.toml"), "[package]\nname = 'helper'\nversion = '1.0.0'\nedition = '2024'\n");
    project.write(&format!("{folder}/src/lib.rs"), &format!("#![no_std]\npub const NUMBER: u32 = {number};"));
}

/// A workspace whose one member is the service.
fn member(body: &str) -> Folder {
    let project = Folder::new();
    project.write_service("app", "helper.path = 'helper'");
    project.write_program();
    project.set_handler("app", body);
    write_helper(&project, "app/helper", 71_000_000);
    project
}

#[test]
fn a_project_builds_without_cust_and_follows_every_edit() {
    let _turn = turn();
    let project = member("x + helper::NUMBER + cfg!(feature = \"plus\") as u32");
    project.assert_answers(&[], 71_000_000);
    write_helper(&project, "app/helper", 72_000_000);
    project.assert_answers(&[], 72_000_000);
    project.assert_answers(&["--features=plus"], 72_000_001);
    assert!(!fs::read_to_string(project.path("app/Cargo.lock")).unwrap().contains("\"cust\""));
}

#[test]
fn what_needs_the_compilers_builtins_builds_and_names_no_folder_of_this_machine() {
    let _turn = turn();
    let project = member(
        "let bytes = x.to_le_bytes(); let (low, high) = bytes.split_at(x as usize); \
         let wide = ((x as i128) << 90) as f64 % 7.0; \
         let narrow = u8::try_from(x).unwrap(); \
         73_000_000 + u32::from(low.cmp(high).is_eq()) + (wide as u128 >> narrow) as u32",
    );
    project.assert_answers(&[], 73_000_000);

    // PTX spells a string as the numbers of its bytes.
    let spelled = |text: &str| Vec::from_iter(text.bytes().map(|byte| byte.to_string())).join(",");
    let module = project.module().replace(", ", ",");
    assert!(module.contains(&spelled("src/lib.rs")), "a panic's report has no path");
    let sysroot = outcome(Command::new("rustc").arg("--print=sysroot")).unwrap();
    for folder in [project.path("").to_str().unwrap(), repository().to_str().unwrap(), sysroot.trim()] {
        assert!(!module.contains(folder) && !module.contains(&spelled(folder)), "the module names {folder}");
    }
}

#[test]
fn a_profile_for_the_host_does_not_change_the_device_code() {
    let _turn = turn();
    let project = member("x + if cfg!(debug_assertions) { 78_000_000 } else { 79_000_000 }");
    let manifest = fs::read_to_string(project.path("app/Cargo.toml")).unwrap();
    project.write("app/Cargo.toml", &(manifest + "[profile.release.package.sample]\ndebug-assertions = true"));
    assert_eq!(project.run(&[]), Ok("78000000\n".into()));
    assert!(project.module().contains("79000000") && !project.module().contains("78000000"));
}

#[test]
fn errors_name_the_users_own_function_and_line() {
    let _turn = turn();
    let project = member("x");
    let barrier = "#[cfg(target_os = \"cuda\")] unsafe { core::arch::asm!(\"bar.sync 1;\") }; x";
    let circle =
        "struct Node(&'static Node, u32); static RING: Node = Node(&RING, 1); core::hint::black_box(&RING).0.1";
    for (body, parts) in [
        ("\"text\"", &["error[E0308]: mismatched types", "src/lib.rs:8:", "expected `u32`"][..]),
        ("extern crate std; x", &["can't find crate for `std`", "`#![no_std]`"]),
        ("typo", &["cannot find value `typo`"]),
        ("Vec::<u8>::new().len() as u32", &["`Vec`", "only for the host"]),
        ("dwell::Device::best().is_ok().into()", &["`dwell`", "only for the host"]),
        ("(x as f32).sin() as u32", &["no method named `sin`", "the `libm` crate"]),
        ("extern crate alloc; x", &["may not allocate", "`extern crate alloc`"]),
        ("unsafe extern \"C\" { safe fn rand() -> u32; } rand()", &["get` at src/lib.rs:8 needs `rand`", "`libm`"]),
        (circle, &["a cycle involving `RING`", "src/lib.rs:8:"]),
        (barrier, &["service `Answer`", "aligned barrier `bar.sync`"]),
    ] {
        project.set_handler("app", body);
        let errors = project.assert_refused(parts);
        for hint in ["no_std", "libm", "only for the host"].into_iter().filter(|hint| errors.contains(hint)) {
            assert!(parts.iter().any(|part| part.contains(hint)), "the hint about {hint} does not apply:\n{errors}");
        }
    }
}

#[test]
fn a_second_panic_handler_or_none_gets_the_setting_to_change() {
    let _turn = turn();
    let project = member("x + helper::NUMBER");
    let handler = "#[cfg(target_os = \"cuda\")] #[panic_handler] fn own(_: &core::panic::PanicInfo) -> ! { loop {} }";
    project.write("app/helper/src/lib.rs", &format!("#![no_std]\npub const NUMBER: u32 = 74_000_000;\n{handler}"));
    project.assert_refused(&["another crate has a panic handler", ".panic_handler(false)"]);
    project.write_build_script("app", ".panic_handler(false)");
    project.assert_answers(&[], 74_000_000);
    write_helper(&project, "app/helper", 1);
    project.assert_refused(&["no crate has a panic handler", "Remove `.panic_handler(false)`"]);
}

#[test]
fn a_service_that_is_a_dependency_gets_the_users_lock_file_and_patches() {
    let _turn = turn();
    let project = Folder::new();
    let commit = |number| {
        write_helper(&project, "origin", number);
        let script = "git init -q && git add . && git -c user.name=a -c user.email=a@example.invalid commit -qm next";
        outcome(Command::new("sh").args(["-c", script]).current_dir(project.path("origin"))).unwrap();
    };
    commit(75_000_000);
    let origin = format!("file://{}", project.path("origin").display()).replace(' ', "%20");
    project.write_service("service", &format!("helper.git = '{origin}'"));
    project.set_handler("service", "x + helper::NUMBER + cfg!(feature = \"plus\") as u32");
    let files = project.files("service");
    let write_app = |patch: &str| {
        let dependency = "[dependencies]\nsample = { path = '../service', features = ['plus'] }";
        project.write("app/Cargo.toml", &format!("[package]\nname = 'app'\nedition = '2024'\n{dependency}\n{patch}"));
        project.write_program();
    };

    // The lock file keeps the first commit, though cargo has seen a later one.
    write_app("");
    outcome(&mut project.cargo(&["update", "--workspace"])).unwrap();
    let lock = fs::read_to_string(project.path("app/Cargo.lock")).unwrap();
    commit(76_000_000);
    outcome(&mut project.cargo(&["update", "helper"])).unwrap();
    project.assert_answers(&["--locked"], 76_000_001);
    project.write("app/Cargo.lock", &lock);
    fs::remove_dir_all(project.path("origin/.git/refs")).unwrap();
    project.assert_answers(&["--locked"], 75_000_001);

    write_helper(&project, "patched", 77_000_000);
    write_app(&format!("[patch.'{origin}']\nhelper.path = '../patched'"));
    project.assert_answers(&[], 77_000_001);
    assert_eq!(project.files("service"), files, "the build wrote into the dependency's folder");
}
