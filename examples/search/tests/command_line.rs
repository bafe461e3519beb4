//! The program, as its users meet it.

use std::fmt::Write;
use std::fs;
use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::process::Command;

use flate2::{Compression, write::GzEncoder};
use half::f16;
use search::Matrix;
use tempfile::TempDir;

fn digits(part: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("data/digits-{part}.npy"))
}

/// Its standard output and error, or only the second if it failed.
fn search(base: &Path, queries: &Path, options: &[&str]) -> Result<(String, String), String> {
    let output = Command::new(env!("CARGO_BIN_EXE_search")).args([base, queries]).args(options).output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok((out, errors)) } else { Err(errors) }
}

fn brute_force(k: usize, limit: usize) -> String {
    let [base, queries] = ["base", "queries"].map(|part| Matrix::read(&digits(part)).unwrap());
    let mut csv = String::from("query,rank,row,distance\n");
    for (number, query) in queries.rows().take(limit).enumerate() {
        let distance = |row: &[u8]| row.iter().zip(query).map(|(a, b)| u32::from(a.abs_diff(*b)).pow(2)).sum::<u32>();
        let mut all: Vec<_> = base.rows().map(distance).zip(0..).collect();
        all.sort_unstable();
        for (rank, (distance, row)) in all.into_iter().take(k).enumerate() {
            writeln!(csv, "{number},{rank},{row},{distance}").unwrap();
        }
    }
    csv
}

fn npy(folder: &TempDir, name: &str, ty: &str, fortran: bool, shape: &str, data: &[u8]) -> PathBuf {
    let order = if fortran { "True" } else { "False" };
    let header = format!("{:117}\n", format!("{{'descr': '{ty}', 'fortran_order': {order}, 'shape': ({shape}), }}"));
    let path = folder.path().join(name);
    fs::write(&path, [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), data].concat()).unwrap();
    path
}

#[test]
fn the_digits_get_their_exact_ten_nearest() {
    let (csv, errors) = search(&digits("base"), &digits("queries"), &[]).unwrap();
    assert_eq!(csv, brute_force(10, usize::MAX));
    assert!(errors.contains("1500 rows of 64 on ") && errors.contains("latency of 297 queries"), "{errors}");
}

#[test]
fn fortran_order_gives_the_same_answers_for_any_k_and_limit() {
    let folder = TempDir::new().unwrap();
    let base = Matrix::read(&digits("base")).unwrap();
    let columns: Vec<u8> = (0..64).flat_map(|column| base.rows().map(move |row| row[column])).collect();
    let base = npy(&folder, "base.npy", "|u1", true, "1500, 64", &columns);
    for (k, limit) in [(40, 3), (2000, 1), (1, 0)] {
        let options = ["-k", &k.to_string(), "--limit", &limit.to_string()];
        assert_eq!(search(&base, &digits("queries"), &options).unwrap().0, brute_force(k, limit));
    }
}

fn file(folder: &TempDir, name: &str, bytes: &[u8]) -> PathBuf {
    fs::write(folder.path().join(name), bytes).unwrap();
    folder.path().join(name)
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn idx(code: u8, shape: &[u32], data: &[u8]) -> Vec<u8> {
    let axes = shape.iter().flat_map(|axis| axis.to_be_bytes());
    [0, 0, code, shape.len() as u8].into_iter().chain(axes).chain(data.iter().copied()).collect()
}

#[test]
fn every_format_gives_the_same_answers_gzipped_or_not() {
    let folder = TempDir::new().unwrap();
    let base = Matrix::read(&digits("base")).unwrap();
    let bytes = Vec::from_iter(base.rows().flatten().copied());
    let floats = |bytes: &[u8], order: fn(f32) -> [u8; 4]| Vec::from_iter(bytes.iter().flat_map(|&x| order(x.into())));
    let columns: Vec<u8> = (0..64).flat_map(|column| base.rows().map(move |row| row[column])).collect();
    let vectors = base.rows().flat_map(|row| [&64i32.to_le_bytes()[..], &floats(row, f32::to_le_bytes)].concat());
    for path in [
        npy(&folder, "little.npy", "<f4", false, "1500, 64", &floats(&bytes, f32::to_le_bytes)),
        npy(&folder, "big.npy", ">f4", true, "1500, 64", &floats(&columns, f32::to_be_bytes)),
        file(&folder, "images-idx3-ubyte", &idx(0x08, &[1500, 8, 8], &bytes)),
        file(&folder, "floats.idx", &idx(0x0d, &[1500, 64], &floats(&bytes, f32::to_be_bytes))),
        file(&folder, "base.fvecs", &Vec::from_iter(vectors)),
    ] {
        let name = format!("{}.gz", path.file_name().unwrap().display());
        for base in [file(&folder, &name, &gzip(&fs::read(&path).unwrap())), path] {
            let (csv, _) = search(&base, &digits("queries"), &["--limit", "2"]).unwrap();
            assert_eq!(csv, brute_force(10, 2), "{base:?}");
        }
    }
}

#[test]
fn doubles_and_halves_are_converted_with_a_note() {
    let folder = TempDir::new().unwrap();
    let base = Matrix::read(&digits("base")).unwrap();
    let rows = || base.rows().flatten().copied();
    let columns = || (0..64).flat_map(|column| base.rows().map(move |row| row[column]));
    let little_doubles = Vec::from_iter(rows().flat_map(|x| f64::from(x).to_le_bytes()));
    let big_doubles = Vec::from_iter(rows().flat_map(|x| f64::from(x).to_be_bytes()));
    let little_halves = Vec::from_iter(rows().flat_map(|x| f16::from(x).to_le_bytes()));
    let big_halves = Vec::from_iter(columns().flat_map(|x| f16::from(x).to_be_bytes()));
    for (base, stored) in [
        (npy(&folder, "doubles.npy", "<f8", false, "1500, 64", &little_doubles), "f64"),
        (file(&folder, "doubles.idx", &idx(0x0e, &[1500, 64], &big_doubles)), "f64"),
        (npy(&folder, "halves.npy", "<f2", false, "1500, 64", &little_halves), "f16"),
        (npy(&folder, "big.npy", ">f2", true, "1500, 64", &big_halves), "f16"),
    ] {
        let (csv, errors) = search(&base, &digits("queries"), &["--limit", "2"]).unwrap();
        assert_eq!(csv, brute_force(10, 2), "{base:?}");
        assert!(errors.contains(&format!("converted {} from {stored} to f32", base.display())), "{errors}");
    }
}

#[test]
fn bad_input_is_named_with_its_file() {
    let folder = TempDir::new().unwrap();
    let raw = |name: &str, bytes: &[u8]| file(&folder, name, bytes);
    let zipped = gzip(&fs::read(digits("base")).unwrap());
    let not_a_number = [1.0, f32::NAN].map(f32::to_le_bytes);
    let damaged = [&zipped[..zipped.len() - 8], &[0; 8]].concat();
    for (file, cause) in [
        (
            npy(&folder, "doubles.npy", "<f8", false, "1, 1", &1e300f64.to_le_bytes()),
            "1e300 in column 0, which is too large",
        ),
        (npy(&folder, "halves.npy", "<f2", false, "1, 1", &f16::INFINITY.to_le_bytes()), "row 0 has inf"),
        (npy(&folder, "nan.npy", "<f4", false, "1, 2", not_a_number.as_flattened()), "row 0 has NaN in column 1"),
        (npy(&folder, "long.npy", "|u1", false, "1, 64", &[0; 65]), "more data than its header says"),
        (raw("labels", &idx(0x08, &[3], &[1, 2, 3])), "labels"),
        (raw("shorts", &idx(0x0b, &[1, 1], &[1, 2])), "0x0b"),
        (raw("vast", &idx(0x08, &[u32::MAX; 4], &[])), "larger than any file"),
        (raw("ragged.fvecs", &[1, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0]), "row 1 has 2 columns"),
        (raw("cut.fvecs", &[2, 0, 0, 0, 0, 0, 0, 0]), "truncated in row 0"),
        (raw("negative.fvecs", &[255; 8]), "-1 columns"),
        (raw("cut.gz", &zipped[..zipped.len() / 2]), "truncated"),
        (raw("damaged.gz", &damaged), "checksum"),
        (raw("nothing", &[]), "empty"),
        (npy(&folder, "signed.npy", "|i1", false, "1, 64", &[0; 64]), "element type is '|i1'"),
        (npy(&folder, "narrow.npy", "|u1", false, "2, 63", &[0; 126]), "has 63"),
        (npy(&folder, "short.npy", "|u1", false, "2, 64", &[0; 100]), "truncated: it has 100 of 2 × 64"),
        (npy(&folder, "huge.npy", "|u1", false, "9999999999999, 64", &[0; 9]), "truncated: it has 9 of"),
        (npy(&folder, "absurd.npy", "|u1", false, "4294967296, 4294967296", &[0; 9]), "larger than any file"),
        (npy(&folder, "cube.npy", "|u1", false, "1, 8, 8", &[0; 64]), "shape is [1, 8, 8]"),
        (npy(&folder, "flat.npy", "|u1", false, "3, 0", &[]), "no columns"),
        (raw("header.npy", &fs::read(digits("base")).unwrap()[..40]), "truncated"),
        (raw("text.npy", b"query,rank,row,distance\n"), "not a .npy or IDX file"),
        (folder.path().join("missing.npy"), "No such file"),
    ] {
        let errors = search(&digits("base"), &file, &[]).unwrap_err();
        assert!(errors.contains(cause) && errors.contains(file.to_str().unwrap()), "{errors}");
    }
}
