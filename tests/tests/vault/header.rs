//! The C header has the crate's numbers.

use std::fmt::Debug;

use hydra_vault_client::{Error, Kind, Operation};

const HEADER: &str = include_str!("../../../crates/client/vault-client/hydra_vault.h");

fn assert_same<T: Copy + Debug>(name: &str, all: &[T], code: fn(T) -> i64) {
    let body = HEADER.split(&format!("enum {name} {{")).nth(1).unwrap().split("};").next().unwrap();
    let entry = |line: &str| {
        let (name, number) =
            line.trim().strip_prefix("HYDRA_")?.split(',').next()?.split_once(" = ")?;
        Some((name.replace('_', ""), number.parse::<i64>().ok()?)).filter(|(_, code)| *code > 0)
    };
    let expected = all.iter().map(|value| (format!("{value:?}").to_uppercase(), code(*value)));
    assert_eq!(Vec::from_iter(body.lines().filter_map(entry)), Vec::from_iter(expected));
}

#[test]
fn for_each_operation_kind_and_error() {
    assert_same("hydra_operation", Operation::ALL, |value| value as i64);
    assert_same("hydra_kind", Kind::ALL, |value| value as i64);
    assert_same("hydra_status", Error::ALL, |value| value as i64);
}
