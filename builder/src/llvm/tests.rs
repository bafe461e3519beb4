//! Each pass on the input that goes wrong without it.

use super::*;
use crate::rust::Rust;

fn module(ir: &str) -> Module {
    open(&Rust::for_device().unwrap().llvm().unwrap()).unwrap();
    Module::parse(format!("target triple = \"{}\"\n{ir}", rust::TRIPLE).as_bytes()).unwrap()
}

/// What the back end alone makes of a module.
fn ptx(module: Module) -> String {
    module.into_ptx(&Machine::new(80, "").unwrap()).unwrap()
}

/// A function that returns one instruction's result.
fn function(result: &str, parameter: &str, instruction: &str) -> Module {
    module(&format!("define {result} @f({parameter} %x) {{ %y = {instruction}\nret {result} %y }}"))
}

fn callees(module: &Module) -> Vec<String> {
    module.instructions().filter_map(|instruction| Some(instruction.callee()?.name())).collect()
}

#[test]
fn a_float_remainder_calls_the_exact_function_even_with_a_constant_divisor() {
    for (ty, exact) in [("float", "fmodf"), ("double", "fmod")] {
        let mut module = function(ty, ty, &format!("frem {ty} %x, 360.0"));
        builtins::call_where_needed(&mut module);
        assert_eq!(callees(&module), [exact]);
        assert!(!ptx(module).contains("div."));
    }
}

#[test]
fn casts_between_floats_and_128_bits_become_calls_and_narrower_ones_stay() {
    for (from, to, instruction, builtin) in [
        ("i128", "double", "sitofp i128 %x to double", Some("__floattidf")),
        ("i128", "float", "uitofp i128 %x to float", Some("__floatuntisf")),
        ("float", "i128", "call i128 @llvm.fptosi.sat.i128.f32(float %x)", Some("__fixsfti")),
        ("double", "i128", "call i128 @llvm.fptoui.sat.i128.f64(double %x)", Some("__fixunsdfti")),
        ("double", "i128", "fptosi double %x to i128", Some("__fixdfti")),
        ("i64", "double", "sitofp i64 %x to double", None),
    ] {
        let mut module = function(to, from, instruction);
        builtins::call_where_needed(&mut module);
        assert_eq!(callees(&module), Vec::from_iter(builtin), "{instruction}");
    }
}

/// The two addresses are 2^33 bytes apart in one direction or the other, depending on the sign of `%x`.
#[test]
fn an_index_with_its_top_bit_flipped_is_not_a_constant_away() {
    let code = ptx(module(
        "define void @f(ptr %p, i32 %x) {
            %index = sext i32 %x to i64
            %first = getelementptr i32, ptr %p, i64 %index
            store volatile i32 1, ptr %first
            %flipped = xor i32 %x, -2147483648
            %other = sext i32 %flipped to i64
            %second = getelementptr i32, ptr %p, i64 %other
            store volatile i32 2, ptr %second
            ret void
        }",
    ));
    assert!(code.contains("xor.b32") && !code.contains("8589934592"), "{code}");
}

#[test]
fn an_atomic_looks_whether_it_is_on_the_stack_and_keeps_its_ordering() {
    for (result, instruction, fences) in [
        ("i32", "atomicrmw add ptr %x, i32 1 monotonic", 0),
        ("i8", "atomicrmw nand ptr %x, i8 1 acquire", 1),
        ("i64", "atomicrmw umax ptr %x, i64 1 release", 1),
        ("ptr", "atomicrmw xchg ptr %x, ptr null seq_cst", 2),
        ("{i32, i1}", "cmpxchg ptr %x, i32 1, i32 2 acq_rel monotonic", 2),
    ] {
        let code = generate(&function(result, "ptr", instruction).bitcode(), 80, "sample").unwrap();
        assert!(code.contains("isspacep.local") && code.contains("atom."), "{code}");
        assert_eq!(code.matches("fence.").count(), fences, "{code}");
    }
}

#[test]
fn a_declared_barrier_becomes_the_instruction_and_all_its_callers_are_convergent() {
    let module = module(
        "declare void @dwell.intrinsic.nvvm.barrier.cta.sync.all(i32)
        define void @inner() { call void @dwell.intrinsic.nvvm.barrier.cta.sync.all(i32 0)\nret void }
        define void @outer() { call void @inner()\nret void }
        define void @apart() { ret void }",
    );
    intrinsics::bind(&module);
    intrinsics::mark_convergent_callers(&module);
    let defined = module.functions().into_iter().filter(|function| !function.is_declaration());
    let convergent = defined.filter(|function| function.has_attribute("convergent")).map(value::Value::name);
    assert_eq!(Vec::from_iter(convergent), ["inner", "outer"]);
    assert!(ptx(module).contains("barrier.sync \t0;"));
}

#[test]
fn what_cannot_be_compiled_or_linked_is_refused_by_name() {
    for (module, complaint) in [
        (function("float", "float", "call float @llvm.sin.f32(float %x)"), "needs `sin`"),
        (function("fp128", "fp128", "fadd fp128 %x, %x"), "uses `f128`"),
        (function("half", "half", "frem half %x, %x"), "no exact remainder"),
        (module("declare i32 @rand()\ndefine i32 @f() { %y = call i32 @rand()\nret i32 %y }"), "needs `rand`"),
    ] {
        let refusal = generate(&module.bitcode(), 70, "sample").unwrap_err().to_string();
        assert!(refusal.contains(complaint), "{refusal}");
    }
}

#[test]
fn a_packed_constant_with_an_address_gets_the_version_of_ptx_that_it_needs() {
    let ir = "@text = constant i8 7\n@packed = constant <{i8, ptr}> <{i8 1, ptr @text}>, align 1";
    assert!(generate(&module(ir).bitcode(), 70, "sample").unwrap().contains(".version 7.1"));
    assert!(generate(&module("@text = constant i8 7").bitcode(), 70, "sample").unwrap().contains(".version 6.0"));
}

#[test]
fn a_leading_barrier_stays_only_where_an_array_may_have_been_used() {
    const BARRIER: &str = "call void @llvm.nvvm.barrier.cta.sync.all(i32 0)";
    const READ: &str = "%read = load i32, ptr %array";
    const OF_RUNTIME: &str = r#"%own = call ptr asm "cvta $0; // runtime", "=l"()
        store i32 1, ptr %own"#;
    for (before, in_loop, expected) in [
        (format!("{READ}\n{BARRIER}"), "", false),
        (format!("{BARRIER}\n%slot = alloca i32\nstore i32 1, ptr %slot\n{OF_RUNTIME}"), "", false),
        (format!("{BARRIER}\n{READ}"), "", true),
        (BARRIER.into(), READ, true),
        (format!("{BARRIER}\ncall void @f(ptr null, i1 0)"), "", true),
        (format!(r#"{BARRIER} call void asm "ld [0];", ""()"#), "", true),
        (String::new(), "", true),
    ] {
        let mut module = module(&format!(
            "declare i1 @{0}()
            define void @f(ptr %array, i1 %again) {{ {before}
                br label %top
                top: %answer = call i1 @{0}()
                {in_loop}
                br i1 %again, label %top, label %end
                end: ret void
            }}",
            barriers::QUESTION
        ));
        barriers::answer(&mut module).unwrap();
        assert!(callees(&module).contains(&format!("{}_{expected}", barriers::QUESTION)), "{before}; {in_loop}");
    }
}

#[test]
fn a_comparison_is_narrowed_only_where_both_sides_fit() {
    for (bits, condition, comparison) in [(31, "ult", "32"), (32, "ult", "64"), (30, "slt", "32"), (31, "slt", "64")] {
        let mut module = module(&format!(
            "define i1 @f(i64 %x, i64 %y, i64 %z) {{
                %a = lshr i64 %x, {0}
                %b = lshr i64 %y, {0}
                %c = lshr i64 %z, {0}
                %sum = add i64 %a, %b
                %result = icmp {condition} i64 %sum, %c
                ret i1 %result
            }}",
            64 - bits
        ));
        narrowing::narrow(&mut module, &Machine::new(80, "").unwrap()).unwrap();
        let code = ptx(module);
        let found = code.split_whitespace().find(|word| word.starts_with("setp.")).unwrap();
        assert!(found.ends_with(comparison), "{bits} bits: {code}");
    }
}

#[test]
fn nothing_is_hoisted_out_of_a_marked_loop() {
    for (mark, is_hoisted) in [("// hoist nothing", false), ("// other", true)] {
        let mut module = module(&format!(
            r#"declare i1 @serve(i32)
            define void @f(i32 %x) {{
                br label %top
                top: call void asm sideeffect "{mark}", ""()
                %square = mul i32 %x, %x
                %again = call i1 @serve(i32 %square)
                br i1 %again, label %top, label %end
                end: ret void
            }}"#
        ));
        hoisting::forbid(&mut module).unwrap();
        module.optimise("default<O3>", &Machine::new(80, "").unwrap()).unwrap();
        let place = |is_it: fn(Value<'_>) -> bool| module.instructions().position(is_it).unwrap();
        assert_eq!(
            place(|one| one.opcode() == value::Opcode::Multiply) < place(|one| one.assembly().is_some()),
            is_hoisted
        );
    }
}

#[test]
fn a_choice_among_numbers_can_meet_a_pointer_to_the_stack() {
    for choice in ["select i1 %a, ptr null, ptr inttoptr (i64 9 to ptr)", "getelementptr i8, ptr null, i64 %n"] {
        let mut module = module(&format!(
            "define i8 @f(i1 %a, i1 %b, i64 %n) {{
                %slot = alloca i8
                %numbers = {choice}
                %either = select i1 %b, ptr %numbers, ptr %slot
                %byte = load volatile i8, ptr %either
                ret i8 %byte
            }}"
        ));
        address_spaces::infer(&mut module, &Machine::new(80, "").unwrap()).unwrap();
        assert!(ptx(module).contains("ld.volatile.b8"));
    }
}

#[test]
fn a_buffer_counts_as_used_only_by_what_follows_the_mark() {
    const ON_CHIP: &str = r#"%own = call ptr asm "cvta.shared.u64 $0, dwell_on_chip;", "=l"()
        store i32 1, ptr %own"#;
    const WRITE: &str = "store i32 1, ptr %buffer";
    let mark = format!("call void @{}()", buffer_use::MARK);
    for (before, in_loop, expected) in [
        (format!("{WRITE}\n{mark}\n{ON_CHIP}"), "", 0),
        (format!("{mark}\nstore i32 1, ptr addrspace(3) null"), "", 0),
        (format!("{mark}\n%read = load volatile i32, ptr %buffer"), "", 1),
        (format!(r#"{mark} call void asm "ld.acquire.gpu $0, [0];", ""()"#), "", 1),
        (format!("{mark}\n{WRITE}"), "", 2),
        (mark.clone(), "%old = atomicrmw add ptr %buffer, i32 1 monotonic", 2),
        (format!("{mark}\ncall void @llvm.memset.p0.i64(ptr %buffer, i8 0, i64 9, i1 0)"), "", 2),
        (format!(r#"{mark} call void asm "ld [0]; atom [0];", ""()"#), "", 2),
        (format!("{mark}\ncall void @f(ptr null, i1 0)"), "", 2),
        (String::new(), "", 2),
    ] {
        let mut module = module(&format!(
            "declare i32 @{0}()
            declare void @{1}()
            define void @f(ptr %buffer, i1 %again) {{ {before}
                br label %top
                top: %answer = call i32 @{0}()
                {in_loop}
                br i1 %again, label %top, label %end
                end: ret void
            }}",
            buffer_use::QUESTION,
            buffer_use::MARK
        ));
        buffer_use::answer(&mut module).unwrap();
        assert!(callees(&module).contains(&format!("{}_{expected}", buffer_use::QUESTION)), "{before}; {in_loop}");
    }
}

#[test]
fn a_long_copy_or_fill_takes_single_bytes_only_for_its_end() {
    for (call, wide, has_bytes) in [
        ("memcpy.p0.p0.i64(ptr align 16 %to, ptr align 16 %from, i64 2048", "st.v2.b64", false),
        ("memcpy.p0.p0.i64(ptr align 16 %to, ptr align 4 %from, i64 1001", "st.b32", true),
        ("memcpy.p0.p0.i64(ptr align 16 %to, ptr align 16 %from, i64 80", "st.v2.b64", false),
        ("memcpy.p0.p0.i64(ptr align 16 %to, ptr align 16 %from, i64 64", ".b64", false),
        ("memcpy.p0.p0.i64(ptr align 4 %to, ptr align 4 %from, i64 36", "st.b32", false),
        ("memcpy.p0.p0.i64(ptr align 4 %to, ptr align 4 %from, i64 32", "st.b32", false),
        ("memset.p0.i64(ptr align 4 %to, i8 7, i64 36", "st.b32", false),
        ("memset.p0.i64(ptr align 8 %to, i8 7, i64 %len", "st.b64", true),
    ] {
        let ir = format!("define void @f(ptr %to, ptr %from, i64 %len) {{ call void @llvm.{call}, i1 0)\nret void }}");
        let code = generate(&module(&ir).bitcode(), 80, "sample").unwrap();
        assert!(code.contains(wide) && code.contains("st.b8") == has_bytes, "{code}");
    }
}
