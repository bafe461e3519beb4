//! Comparing a device's records with the host's.

use dwell_conformance::host::Case;
use dwell_conformance::{Input, Kind, Record};

/// How many differing inputs a description shows.
const EXAMPLES: usize = 2;

/// Describes how the device's records differ from the host's, if they do.
pub fn differences(case: &Case, inputs: &[Input], found: &[Record]) -> Option<String> {
    if found.len() != inputs.len() {
        return Some(format!("{} results came for {} inputs", found.len(), inputs.len()));
    }
    let mut count = 0;
    let mut examples = String::new();
    for (input, found) in inputs.iter().zip(found) {
        let mut expected = Record::EMPTY;
        (case.reference)(input, &mut expected);
        if !agree(&expected, found) {
            count += 1;
            if count <= EXAMPLES {
                examples += &format!("\n  ({}): {}", operands(case.operands, input), contrast(&expected, found));
            }
        }
    }
    (count > 0).then(|| format!("{count} of {} inputs differ{examples}", inputs.len()))
}

fn agree(expected: &Record, found: &Record) -> bool {
    // Rust leaves the bits of a NaN open, and so the fields that are made of them.
    let defined = |record: &Record| match record.nan {
        1 if record.single.is_nan() && record.double.is_nan() => {
            Record { nan: 1, present: record.present, other: record.other, ..Record::EMPTY }
        }
        _ => *record,
    };
    expected.wrong == 0 && bytemuck::bytes_of(&defined(expected)) == bytemuck::bytes_of(&defined(found))
}

fn operands(kinds: &[Kind], input: &Input) -> String {
    let show = |(kind, &word): (&Kind, &u128)| match kind {
        Kind::F32 => format!("{:e} = {word:#x}", f32::from_bits(word as u32)),
        Kind::F64 => format!("{:e} = {word:#x}", f64::from_bits(word as u64)),
        Kind::Integer(_) | Kind::Char => format!("{word:#x}"),
    };
    kinds.iter().zip(input).map(show).collect::<Vec<_>>().join(", ")
}

/// Both values of the first field that differs, and the names of the others that do.
fn contrast(expected: &Record, found: &Record) -> String {
    match (expected.wrong, found.wrong) {
        (0, 0) => {}
        (0, _) => return "the device does not give the known answer".into(),
        _ => return "the host does not give the known answer".into(),
    }
    let mut differing = fields(expected).into_iter().zip(fields(found)).filter(|(host, device)| host != device);
    let ((name, host), (_, device)) = differing.next().expect("records that disagree differ in some field");
    let others: String = differing.map(|((name, _), _)| format!(" +{name}")).collect();
    format!("{name} host {host:#x}, device {device:#x}{others}")
}

fn fields(record: &Record) -> [(&'static str, u128); 9] {
    [
        ("present", record.present.into()),
        ("wide", record.wide),
        ("word", record.word.into()),
        ("half", record.half.into()),
        ("byte", record.byte.into()),
        ("single", record.single.to_bits().into()),
        ("double", record.double.to_bits().into()),
        ("other", record.other.into()),
        ("nan", record.nan.into()),
    ]
}

#[cfg(test)]
mod tests {
    use dwell_conformance::host::Route;

    use super::*;

    const NAN: Record = Record { nan: 1, single: f32::NAN, double: f64::NAN, wide: 0x7fc0_0000, ..Record::EMPTY };

    fn case(reference: fn(&Input, &mut Record)) -> Case {
        Case { name: "made_up", operands: &[Kind::Integer(16)], route: Route::Spread, reference }
    }

    #[test]
    fn a_planted_difference_is_reported_with_its_input_and_both_results() {
        let case = case(|input, record| record.half = input[0] as u16);
        let inputs = [[5, 0, 0, 0], [6, 0, 0, 0]];
        let mut found = [5, 6].map(|half| Record { half, ..Record::EMPTY });
        assert_eq!(differences(&case, &inputs, &found), None);
        found[1].half = 0x86;
        let report = differences(&case, &inputs, &found).unwrap();
        assert_eq!(report, "1 of 2 inputs differ\n  (0x6): half host 0x6, device 0x86");
    }

    #[test]
    fn every_bit_of_a_record_counts() {
        for bit in 0..8 * size_of::<Record>() {
            let mut found = Record::EMPTY;
            bytemuck::bytes_of_mut(&mut found)[bit / 8] ^= 1 << (bit % 8);
            assert!(differences(&case(|_, _| {}), &[[0; 4]], &[found]).is_some(), "bit {bit}");
        }
    }

    #[test]
    fn a_nan_agrees_with_any_nan_and_nothing_else() {
        assert!(agree(&NAN, &Record { wide: 0x7fff_ffff, single: -f32::NAN, ..NAN }));
        assert!(!agree(&NAN, &Record::EMPTY));
        assert!(!agree(&NAN, &Record { single: 1.0, ..NAN }));
    }

    #[test]
    fn a_wrong_known_answer_fails_even_if_both_sides_give_it() {
        let found = [Record { wrong: 1, ..Record::EMPTY }];
        assert!(differences(&case(|_, record| record.wrong = 1), &[[0; 4]], &found).unwrap().contains("the host"));
    }

    #[test]
    fn a_missing_result_fails() {
        assert!(differences(&case(|_, _| {}), &[[0; 4]], &[]).is_some());
    }
}
