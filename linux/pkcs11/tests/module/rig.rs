//! Runs a simulated device with a PKCS #11 token, and points the module at it.

use std::fmt::Debug;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use cryptoki::context::{CInitializeArgs, CInitializeFlags, Pkcs11};
pub use cryptoki::error::RvError;
use cryptoki::error::{Error, Result};
pub use cryptoki::mechanism::Mechanism;
pub use cryptoki::object::{Attribute, AttributeType, KeyType, ObjectClass, ObjectHandle};
pub use cryptoki::session::{Session, UserType};
use cryptoki::slot::Slot;
use cryptoki::types::AuthPin;
use hydra_manifest::Profile;
use hydra_sim::{Faults, Link, Server, example_reference, with_token};
use tempfile::TempDir;

pub const PIN: &str = "1234";
pub const OFFICER_PIN: &str = "12345678";
pub const P256: &[u8] = b"\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";
pub const ED25519: &[u8] = b"\x06\x03\x2b\x65\x70";

/// The socket's path. A process has one module and one environment, so each test locks this.
static SOCKET: LazyLock<Mutex<PathBuf>> = LazyLock::new(|| {
    let socket = std::env::temp_dir().join(format!("hydra-token-{}", std::process::id()));
    // SAFETY: Every test waits for this initialiser before it does anything else.
    #[expect(unsafe_code, reason = "only the environment names the socket")]
    unsafe {
        std::env::set_var("HYDRA_TOKEN_SOCKET", &socket);
    }
    socket.into()
});

pub struct Rig {
    pub module: Pkcs11,
    pub server: Option<Server>,
    pub folder: TempDir,
    pub socket: MutexGuard<'static, PathBuf>,
}

pub fn module_path() -> PathBuf {
    let name = format!("libhydra_pkcs11{}", std::env::consts::DLL_SUFFIX);
    std::env::current_exe().unwrap().with_file_name(name)
}

pub fn pin(text: &str) -> AuthPin {
    AuthPin::new(text.into())
}

#[track_caller]
pub fn code<T: Debug>(result: Result<T>) -> RvError {
    match result {
        Err(Error::Pkcs11(code, _)) => code,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T>, expected: RvError) {
    assert_eq!(code(result), expected);
}

impl Rig {
    /// Creates a rig whose token has not been set up.
    pub fn blank() -> Self {
        let socket = SOCKET.lock().unwrap_or_else(PoisonError::into_inner);
        let module = Pkcs11::new(module_path()).unwrap();
        module.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK)).unwrap();
        let mut rig = Self { module, server: None, folder: tempfile::tempdir().unwrap(), socket };
        rig.start();
        rig
    }

    pub fn new() -> Self {
        let rig = Self::blank();
        rig.module.init_token(rig.slot(), &pin(OFFICER_PIN), "test").unwrap();
        let session = rig.session();
        session.login(UserType::So, Some(&pin(OFFICER_PIN))).unwrap();
        session.init_pin(&pin(PIN)).unwrap();
        drop(session);
        rig
    }

    /// Stops any running simulator, and starts a new one from the folder's key and card.
    pub fn start(&mut self) {
        self.stop();
        let folder = self.folder.path();
        let link = Link::new(Faults::default(), 0);
        let reference = with_token(example_reference(1));
        let server = Server::start(folder, 0, reference, Profile::RESEARCH, link).unwrap();
        server.serve_token(&self.socket, &folder.join("token.card")).unwrap();
        self.server = Some(server);
    }

    pub fn stop(&mut self) {
        self.server = None;
        _ = std::fs::remove_file(&*self.socket);
        // The old relay exits only when a message finds that its device is gone.
        while !self.module.get_slots_with_token().unwrap().is_empty() {}
    }

    pub fn device(&self) -> MutexGuard<'_, hydra_sim::Device> {
        self.server.as_ref().unwrap().device(0)
    }

    pub fn slot(&self) -> Slot {
        self.module.get_all_slots().unwrap()[0]
    }

    pub fn session(&self) -> Session {
        self.module.open_rw_session(self.slot()).unwrap()
    }

    pub fn user(&self) -> Session {
        let session = self.session();
        session.login(UserType::User, Some(&pin(PIN))).unwrap();
        session
    }

    /// Runs a shell line, with `$TEE` for `hydra-tee`. Returns its exit status and its output.
    pub fn shell(&self, line: &str) -> (i32, String) {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("exec 2>&1; {line}")]).current_dir(&self.folder);
        shell.env("TEE", env!("CARGO_BIN_EXE_hydra-tee"));
        shell.envs([("HYDRA_PIN", PIN), ("HYDRA_SO_PIN", OFFICER_PIN)]);
        let output = shell.env("MODULE", module_path()).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8_lossy(&output.stdout).into())
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let (status, printed) = self.shell(line);
        assert_eq!(status, 0, "{printed}");
        printed
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        _ = self.module.clone().finalize();
        _ = std::fs::remove_file(&*self.socket);
    }
}

/// The handles of a public key and its private key.
pub type Pair = (ObjectHandle, ObjectHandle);

pub fn generate(session: &Session, curve: &[u8], private: &[Attribute]) -> Pair {
    try_generate(session, curve, private).unwrap()
}

pub fn try_generate(session: &Session, curve: &[u8], private: &[Attribute]) -> Result<Pair> {
    let mechanism =
        if curve == P256 { Mechanism::EccKeyPairGen } else { Mechanism::EccEdwardsKeyPairGen };
    session.generate_key_pair(&mechanism, &[Attribute::EcParams(curve.into())], private)
}

pub fn data(label: &str, more: &[Attribute]) -> Vec<Attribute> {
    [&[Attribute::Class(ObjectClass::DATA), Attribute::Label(label.into())], more].concat()
}

/// Returns the value of an attribute that is a byte string.
pub fn bytes(session: &Session, object: ObjectHandle, which: AttributeType) -> Vec<u8> {
    match session.get_attributes(object, &[which]).unwrap().pop().unwrap() {
        Attribute::Value(bytes)
        | Attribute::PublicKeyInfo(bytes)
        | Attribute::EcPoint(bytes)
        | Attribute::Label(bytes) => bytes,
        other => panic!("{other:?}"),
    }
}

pub fn labels(session: &Session) -> Vec<String> {
    let label = |object| String::from_utf8(bytes(session, object, AttributeType::Label)).unwrap();
    let mut labels = Vec::from_iter(session.find_objects(&[]).unwrap().into_iter().map(label));
    labels.sort();
    labels
}
