use super::types::NUMBERS;
use super::*;

/// Shrinks a program as the binary does, with `differs` in place of a GPU. Returns the result and the rounds.
fn shrink(start: Recipe, differs: impl Fn(&str) -> bool) -> (Recipe, usize) {
    let mut differing = vec![start];
    for rounds in 1.. {
        let next: Vec<_> = next_round(&differing).into_iter().filter(|recipe| differs(&recipe.source())).collect();
        if next.is_empty() {
            return (smallest(&differing).unwrap().clone(), rounds);
        }
        differing = next;
    }
    unreachable!()
}

#[test]
fn a_seed_always_gives_the_same_program_and_seeds_differ() {
    let body = |seed| Recipe::whole(seed).source().split_once('(').unwrap().1.to_owned();
    assert_eq!(body(5), body(5));
    assert_ne!(body(5), body(6));
    assert!(series(1, 2000).all(|recipe| !series(2, 1).any(|other| other == recipe)));
}

#[test]
fn no_program_of_a_long_series_grows_without_bound() {
    let largest = series(7, 3000).map(|recipe| recipe.size()).max().unwrap();
    assert!(largest < 3000, "{largest}");
}

#[test]
fn a_series_has_every_construct_and_type() {
    let source: String = series(1, 200).map(|recipe| recipe.source()).collect();
    let constructs = [
        "} else {\n",
        ": for ",
        ": while ",
        "break '",
        "continue '",
        " as usize % ",
        "Choice::Two(mut ",
        "0 | 5 =>",
        ".second",
        ", bool, ",
        "#[inline(never)]",
        "#[inline(always)]",
        "= function_",
        "::from_bits(",
        ".to_bits() as u8",
        "out.half = float_",
        ".unsigned_abs()",
        ".wrapping_neg()",
        "::MIN as ",
    ];
    for construct in constructs.map(String::from).into_iter().chain(NUMBERS.map(|name| format!(": {name},"))) {
        assert!(source.contains(&construct), "no program has `{construct}`");
    }
}

#[test]
fn shrinking_leaves_little_but_the_cause_in_few_rounds() {
    let differs = |source: &str| source.contains(".swap_bytes()") && source.contains("break '");
    let failing: Vec<_> = series(1, 300).filter(|recipe| differs(&recipe.source())).take(3).collect();
    assert_eq!(failing.len(), 3);
    for start in failing {
        let (small, rounds) = shrink(start.clone(), differs);
        assert!(differs(&small.source()));
        assert!(small.size() <= 30 && small.size() < start.size() / 4, "{}", small.source());
        assert!(rounds <= 15, "{start} took {rounds} rounds");
    }
}

#[test]
fn a_reduction_is_smaller_and_its_name_gives_it_back() {
    let start = Recipe::whole(3);
    let candidates = next_round(std::slice::from_ref(&start));
    assert!(candidates.len() > 20);
    for candidate in candidates {
        assert!(candidate.size() < start.size());
        assert_eq!(format!("programs::{candidate}").parse(), Ok(candidate));
    }
}

#[test]
fn a_malformed_name_is_refused() {
    for name in ["", "seed_", "seed_1_", "seed_1_x2", "seed_1_h2", "-4", "seed_1_é"] {
        assert!(name.parse::<Recipe>().is_err(), "{name}");
    }
}
