//! Keeps one process's sessions, which share one login.

use std::collections::{BTreeMap, HashMap};

use cryptoki_sys::*;
use hydra_token::messages::{Description, Role};

use crate::attributes::Attributes;
use crate::error::{Result, require};
use crate::operation::{Function, Operation};
use crate::token::{Object, Token};

/// The module's state between `C_Initialize` and `C_Finalize`.
pub struct Library {
    pub token: Token,
    pub sessions: BTreeMap<CK_SESSION_HANDLE, Session>,
    last_handle: CK_SESSION_HANDLE,
}

#[derive(Default)]
pub struct Session {
    pub can_write: bool,
    pub operations: HashMap<Function, Operation>,
    /// The handles that the active search has yet to return.
    pub found: Option<Vec<CK_OBJECT_HANDLE>>,
    /// The ids of the session objects that this session created, and whether each is private.
    made: Vec<(u32, bool)>,
}

impl Library {
    pub fn new() -> Self {
        let token = Token::from_environment();
        Self { token, sessions: BTreeMap::new(), last_handle: CK_INVALID_HANDLE }
    }

    pub fn session(&mut self, handle: CK_SESSION_HANDLE) -> Result<(&mut Session, &mut Token)> {
        Ok((self.sessions.get_mut(&handle).ok_or(CKR_SESSION_HANDLE_INVALID)?, &mut self.token))
    }

    /// Describes the token, and reports one that cannot be reached as absent.
    pub fn describe_token(&mut self) -> Result<Description> {
        self.token.describe().map_err(|error| error.recode(CKR_DEVICE_ERROR, CKR_TOKEN_NOT_PRESENT))
    }

    pub fn open(&mut self, can_write: bool) -> Result<CK_SESSION_HANDLE> {
        let is_officer = self.token.role() == Some(Role::Officer);
        require(can_write || !is_officer, CKR_SESSION_READ_WRITE_SO_EXISTS)?;
        let description = self.describe_token()?;
        require(description.pins[Role::Officer as usize].is_set != 0, CKR_TOKEN_NOT_RECOGNIZED)?;
        self.last_handle += 1;
        self.sessions.insert(self.last_handle, Session { can_write, ..Session::default() });
        Ok(self.last_handle)
    }

    pub fn close(&mut self, handle: CK_SESSION_HANDLE) -> Result<()> {
        let mut session = self.sessions.remove(&handle).ok_or(CKR_SESSION_HANDLE_INVALID)?;
        session.discard(|_| true, &mut self.token);
        if self.sessions.is_empty() {
            self.token.logout();
        }
        Ok(())
    }

    pub fn close_all(&mut self) -> Result<()> {
        let handles = Vec::from_iter(self.sessions.keys().copied());
        handles.into_iter().try_for_each(|handle| self.close(handle))
    }

    pub fn login(&mut self, role: Role, pin: &[u8]) -> Result<()> {
        match self.token.role() {
            Some(present) if present == role => Err(CKR_USER_ALREADY_LOGGED_IN.into()),
            Some(_) => Err(CKR_USER_ANOTHER_ALREADY_LOGGED_IN.into()),
            None => {
                let can_write = self.sessions.values().all(|session| session.can_write);
                require(can_write || role == Role::User, CKR_SESSION_READ_ONLY_EXISTS)?;
                self.token.login(role, pin)
            }
        }
    }

    pub fn logout(&mut self) -> Result<()> {
        self.token.role().ok_or(CKR_USER_NOT_LOGGED_IN)?;
        for session in self.sessions.values_mut() {
            session.discard(|is_private| is_private, &mut self.token);
        }
        self.token.logout();
        Ok(())
    }
}

impl Session {
    pub fn state(&self, role: Option<Role>) -> CK_STATE {
        match (role, self.can_write) {
            (None, false) => CKS_RO_PUBLIC_SESSION,
            (None, true) => CKS_RW_PUBLIC_SESSION,
            (Some(Role::User), false) => CKS_RO_USER_FUNCTIONS,
            (Some(Role::User), true) => CKS_RW_USER_FUNCTIONS,
            (Some(Role::Officer), _) => CKS_RW_SO_FUNCTIONS,
        }
    }

    /// Refuses to create or change a persistent object in a read-only session.
    pub fn check_writing(&self, object: &Attributes) -> Result<()> {
        require(self.can_write || !object.is(CKA_TOKEN), CKR_SESSION_READ_ONLY)
    }

    /// Returns a new object's handle. A session object is noted, to be destroyed with the session.
    pub fn register(
        &mut self,
        id: u32,
        template: &Attributes,
        token: &mut Token,
    ) -> Result<CK_OBJECT_HANDLE> {
        if !template.is(CKA_TOKEN) {
            self.made.push((id, token.read(id)?.attributes.is(CKA_PRIVATE)));
        }
        Ok(id.into())
    }

    pub fn destroy(&mut self, object: &Object, token: &mut Token) -> Result<()> {
        self.check_writing(&object.attributes)?;
        require(object.attributes.get(CKA_DESTROYABLE) != Some(&[0]), CKR_ACTION_PROHIBITED)?;
        token.discard(object.id).map(|()| self.made.retain(|(id, _)| *id != object.id))
    }

    /// Destroys the session objects that `is_due` selects. Any that remain go at the disconnection.
    fn discard(&mut self, is_due: impl Fn(bool) -> bool, token: &mut Token) {
        for (id, _) in self.made.extract_if(.., |(_, is_private)| is_due(*is_private)) {
            _ = token.discard(id);
        }
    }
}
