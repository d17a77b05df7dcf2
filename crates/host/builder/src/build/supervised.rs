//! The fault handler's children.

/// One of them.
pub struct Supervised {
    pub domain: usize,
    pub id: u8,
    pub passive: bool,
    pub restart: Option<Restart>,
}

/// Where the fault handler will see a child's state, and the initial bytes of its data.
pub struct Restart {
    pub state: u64,
    pub state_pages: usize,
    pub initial: u64,
    pub initial_pages: usize,
}
