//! For the passes' tests: a few instructions as a function's body, and as NVIDIA's assembler compiles them.

use std::fs;
use std::process::Command;

use dwell_shared::module::ptx::Statement;

const REGISTERS: &str = ".reg .b64 %rd<4>;.reg .b32 %r<4>;.reg .b16 %rs<4>;.reg .pred %p<2>;";

/// The code after a pass, which sees it in a function that declares the usual registers.
pub fn repaired(pass: fn(&mut Vec<Statement>), code: &str) -> Vec<Statement> {
    let mut body = Statement::parse(&format!("{REGISTERS}{code}"));
    pass(&mut body);
    body.split_off(Statement::parse(REGISTERS).len())
}

/// The sm_90 listing of a kernel that runs the code with an address in `%rd1`.
pub fn machine_code(code: &[Statement]) -> String {
    let code = String::from_iter(code.iter().map(Statement::text));
    let kernel = format!(".visible .entry k(.param .b64 p) {{{REGISTERS}ld.param.b64 %rd1,[p];{code}ret;}}");
    listing(&format!(".version 7.0\n.target sm_80\n.address_size 64\n{kernel}"))
}

/// The sm_90 listing of a file, compiled for the linker as the host has it compiled.
pub fn listing(ptx: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("k.ptx"), ptx).unwrap();
    let run = |program, arguments: &[&str]| {
        let output = Command::new(program).args(arguments).current_dir(&folder).output().expect(program);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    run("ptxas", &["--compile-only", "--gpu-name=sm_90", "k.ptx", "-o", "k.cubin"]);
    run("nvdisasm", &["--print-code", "k.cubin"])
}
