//! The C header has the crate's numbers, and both copy bytes through the mailbox rightly.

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

#[test]
fn its_copy_is_right_at_every_alignment_and_stays_within_both_buffers() {
    let start = HEADER.find("static inline void hydra_vault_copy").unwrap();
    let copy = &HEADER[start..][..HEADER[start..].find("\n}\n").unwrap() + 3];
    let source = format!(
        r#"#include <stddef.h>
        #include <stdint.h>
        #include <stdlib.h>
        {copy}
        int main(void) {{
            for (size_t n = 0; n < 8 * 8 * 150; n++) {{
                size_t skip_from = n % 8, skip_to = n / 8 % 8, length = n / 64;
                uint8_t *from = malloc(skip_from + length), *to = calloc(skip_to + length + 8, 1);
                for (size_t i = 0; i < skip_from + length; i++) from[i] = i + 1;
                hydra_vault_copy(to + skip_to, from + skip_from, length);
                for (size_t i = 0; i < skip_to + length + 8; i++) {{
                    if (to[i] != (i - skip_to < length ? from[skip_from + i - skip_to] : 0)) return 1;
                }}
                free(from), free(to);
            }}
        }}"#
    );
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("copy.c"), source).unwrap();
    let line = "cc -O2 -fsanitize=alignment -fsanitize-undefined-trap-on-error copy.c && ./a.out";
    hydra_tests::succeeds(std::process::Command::new("sh").args(["-c", line]).current_dir(&folder));
}

#[test]
fn inputs_of_any_lengths_cross_the_mailbox_whole() {
    let mailbox = Box::new(hydra_vault_client::Mailbox::new());
    let bytes = hydra_tests::publisher::noise(1000, 1);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut buffer = [0; _];
    for _ in 0..2000 {
        let inputs =
            [(); 4].map(|()| &bytes[rng.usize(..500)..][..rng.usize(..400) >> rng.u8(..8)]);
        let request = hydra_vault_client::Request::random(1);
        mailbox.ask(&hydra_vault_client::Request { inputs, ..request }).unwrap();
        assert_eq!(mailbox.read(&mut buffer).unwrap().inputs, inputs);
        mailbox.answer(mailbox.waiting().unwrap(), Ok(inputs[1]));
        assert_eq!(mailbox.collect(&mut buffer), Some(Ok(inputs[1])));
    }
}
