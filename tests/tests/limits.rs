//! Each kind of file has the size limit that `docs/reference/formats.md` gives, and a larger file
//! is refused without being read.

use std::fs::File;
use std::path::Path;

use hydra_builder::audit::Audit;
use hydra_builder::{Inputs, Program, Release};
use hydra_files::{DeviceFile, PerDeviceRange, Reference, WriteCursor, key, sheet};

fn error<T, E: std::fmt::Display>(result: Result<T, E>) -> String {
    format!("{:#}", result.err().unwrap())
}

fn description(path: &Path) -> String {
    error(Release::build(&Inputs { system: path.into(), ..Inputs::default() }))
}

#[test]
fn a_file_past_its_limit_is_refused() {
    let part = PerDeviceRange { name: "a/b".into(), start: 0, end: 8, padded: false, placed: true };
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("loader.img");
    let readers: [(u64, &dyn Fn() -> String); 9] = [
        (1, &|| error(key::load(path))),
        (1, &|| error(DeviceFile::load(path))),
        (1, &|| error(WriteCursor::load(path))),
        (1, &|| description(path)),
        (64, &|| error(sheet::read(path, &["id"]))),
        (64, &|| error(part.read(path))),
        (1024, &|| error(Program::load(path))),
        (1024, &|| error(Audit::of_folder(folder.path()))),
        (2048, &|| error(Reference::load(path))),
    ];
    for (mib, read) in readers {
        let limit = if mib < 1024 { format!("{mib} MiB") } else { format!("{} GiB", mib / 1024) };
        // The second size would fit in no memory, so a refusal shows that the file was not read.
        for size in [(mib << 20) + 1, 1 << 40] {
            File::create(path).unwrap().set_len(size).unwrap();
            assert!(read().contains(&format!("loader.img: it is over {limit}")), "{}", read());
        }
    }
    assert!(error(key::load("/dev/zero".as_ref())).contains("it is over 1 MiB"));
}
