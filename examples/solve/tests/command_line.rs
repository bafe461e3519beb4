//! The program, as its users meet it.

use std::process::Command;

/// Each parent's iterations, having checked its residual, or else the errors.
fn solve(arguments: &[&str]) -> Result<Vec<u32>, String> {
    let output = Command::new(env!("CARGO_BIN_EXE_solve")).args(arguments).output().unwrap();
    if !output.status.success() {
        return Err(String::from_utf8(output.stderr).unwrap());
    }
    let parse = |line: &str| {
        let (iterations, residual) = line.strip_prefix("iterations=").unwrap().split_once(" residual=").unwrap();
        assert!(residual.parse::<f64>().unwrap() <= 1e-8, "{line}");
        iterations.parse().unwrap()
    };
    Ok(String::from_utf8(output.stdout).unwrap().lines().map(parse).collect())
}

fn solve_file(text: &str) -> Result<Vec<u32>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("%%MatrixMarket matrix {text}")).unwrap();
    solve(&[file.path().to_str().unwrap()])
}

#[test]
fn seven_parents_take_the_same_iterations_as_one() {
    let alone = solve(&["--poisson", "24"]).unwrap();
    assert!((30..60).contains(&alone[0]), "{alone:?}");
    assert_eq!(solve(&["--poisson", "24", "--parents", "7"]).unwrap(), [alone[0]; 7]);
}

#[test]
fn one_matrix_reads_the_same_in_every_form() {
    for text in [
        "coordinate real symmetric\n% a comment\n\n2 2 3\n1 1 4\n2 1 1\n2 2 3\n",
        "Coordinate Real Symmetric\r\n 2  2  3\r\n1 1 .4D+01\r\n1\t2 +1.\r\n% late\r\n2 2 3e0",
        "coordinate integer general\n2 2 5\n2 2 3\n1 1 3\n1 2 1\n2 1 1\n1 1 1\n",
        "coordinate real symmetric\n2 2 4\n1 1 4\n2 1 2\n1 2 2\n2 2 3\n",
        "array real general\n2 2\n4\n1\n1\n3\n",
        "array real symmetric\n2 2\n4e200\n1e200\n3e200\n",
    ] {
        assert_eq!(solve_file(text), Ok(vec![2]), "{text}");
    }
    assert_eq!(solve_file("coordinate pattern symmetric\n2 2 2\n1 1\n2 2\n"), Ok(vec![1]));
}

#[test]
fn an_unsuitable_matrix_or_a_bad_file_is_named() {
    let unsuitable = "not symmetric positive definite";
    for (text, cause) in [
        ("array real general\n2 2\n4\n1\n2\n3\n", "(1, 2) is 2 and (2, 1) is 1"),
        ("array real symmetric\n2 2\n4\n1\n-3\n", "-3 in row 2"),
        // A vector of ones is an eigenvector of this one, with a positive eigenvalue.
        ("array real symmetric\n2 2\n1\n2\n1\n", unsuitable),
        ("array real symmetric\n2 2\n1\n1\n1\n", unsuitable),
        ("array real general\n2 3\n", "2 by 3"),
        ("coordinate real general\n4000000000 4000000000 1\n1 1 1\n", unsuitable),
        ("coordinate real skew-symmetric\n", unsuitable),
        ("coordinate complex general\n", "complex"),
        ("coordinate real general\n2 2 2\n1 1 4\n2", "truncated"),
        ("coordinate real general\n2 2 2\n1 1 4\n3 1 1\n", "line 4 has `3` where a row from 1 to 2"),
        ("coordinate real general\n1 1 1\n1 1 nan\n", "line 3 has `nan`"),
        ("coordinate real general\n1 1 1\n1 1 1\n1 1 1\n", "line 4 has more entries"),
        ("\n", "does not start with"),
    ] {
        let errors = solve_file(text).unwrap_err();
        assert!(errors.contains(cause), "{text}: {errors}");
    }
}

#[test]
fn rows_of_every_length_are_solved() {
    // Row `i` meets those before it whose number divides its own, so the first row is full and most are short.
    let n = 400;
    let pairs = Vec::from_iter((1..=n).flat_map(|i| (1..i).filter(move |j| i % j == 0).map(move |j| (i, j))));
    let diagonal =
        (1..=n).map(|i| format!("{i} {i} {}\n", 2 + i % 7 + pairs.iter().filter(|&&(a, b)| a == i || b == i).count()));
    let entries = String::from_iter(diagonal.chain(pairs.iter().map(|(i, j)| format!("{i} {j} -1\n"))));
    let iterations = solve_file(&format!("coordinate real symmetric\n{n} {n} {}\n{entries}", n + pairs.len())).unwrap();
    assert!((5..40).contains(&iterations[0]), "{iterations:?}");
}
