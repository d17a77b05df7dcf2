//! Tests the calls that only a C program can make, such as those with null pointers.
#![allow(unsafe_code, reason = "calls the module as C does")]

use std::ptr::null_mut;

use cryptoki_sys::*;

use crate::rig::*;

fn functions() -> &'static CK_FUNCTION_LIST {
    let mut list = null_mut();
    // SAFETY: The rig keeps the module loaded, and the function list lives as long as the module.
    unsafe {
        assert_eq!(Pkcs11::new(module_path()).unwrap().C_GetFunctionList(&mut list), CKR_OK);
        &*list
    }
}

#[test]
fn null_pointers_wrong_handles_and_what_is_not_offered_get_the_standards_codes() {
    let rig = Rig::new();
    let user = rig.user();
    let c = functions();
    let session = user.handle();
    let key = generate(&user, P256, &[]).1.handle();
    let mut ecdsa =
        CK_MECHANISM { mechanism: CKM_ECDSA_SHA256, pParameter: null_mut(), ulParameterLen: 0 };
    let mut signature = [0; 64];
    let open = c.C_OpenSession.unwrap();
    let wrap = c.C_WrapKey.unwrap();
    let sign_final = c.C_SignFinal.unwrap();
    let mut room = 0;
    let mut short = 63;
    // SAFETY: Each pointer is null or valid.
    let codes = unsafe {
        [
            (c.C_Initialize.unwrap()(null_mut()), CKR_CRYPTOKI_ALREADY_INITIALIZED),
            (c.C_GetInfo.unwrap()(null_mut()), CKR_ARGUMENTS_BAD),
            (c.C_GetSlotList.unwrap()(0, null_mut(), null_mut()), CKR_ARGUMENTS_BAD),
            (c.C_CloseAllSessions.unwrap()(7), CKR_SLOT_ID_INVALID),
            (open(0, 0, null_mut(), None, &mut room), CKR_SESSION_PARALLEL_NOT_SUPPORTED),
            (c.C_GenerateRandom.unwrap()(session, null_mut(), 1), CKR_ARGUMENTS_BAD),
            (c.C_GenerateRandom.unwrap()(session + 1, null_mut(), 0), CKR_SESSION_HANDLE_INVALID),
            (c.C_DestroyObject.unwrap()(session, key + (1 << 32)), CKR_OBJECT_HANDLE_INVALID),
            (c.C_FindObjectsFinal.unwrap()(session), CKR_OPERATION_NOT_INITIALIZED),
            (
                wrap(session, &mut ecdsa, key, key, null_mut(), &mut room),
                CKR_FUNCTION_NOT_SUPPORTED,
            ),
            (c.C_EncryptInit.unwrap()(session, &mut ecdsa, key), CKR_MECHANISM_INVALID),
            (c.C_SignInit.unwrap()(session, &mut ecdsa, key), CKR_OK),
            (c.C_SignInit.unwrap()(session, &mut ecdsa, key), CKR_OPERATION_ACTIVE),
            (sign_final(session, null_mut(), &mut room), CKR_OK),
            (sign_final(session, signature.as_mut_ptr(), &mut short), CKR_BUFFER_TOO_SMALL),
            (sign_final(session, signature.as_mut_ptr(), &mut room), CKR_OK),
            (sign_final(session, signature.as_mut_ptr(), &mut room), CKR_OPERATION_NOT_INITIALIZED),
        ]
    };
    assert_eq!(codes.map(|(code, _)| code), codes.map(|(_, expected)| expected));
    assert_eq!((room, short), (64, 64));
}

#[test]
fn a_forked_child_starts_afresh_even_while_a_thread_is_in_the_module() {
    unsafe extern "C" {
        fn fork() -> i32;
        fn _exit(status: i32) -> !;
        fn waitpid(child: i32, status: &mut i32, options: i32) -> i32;
    }
    let rig = Rig::new();
    let session = rig.user();
    let c = functions();
    let is_done = std::sync::atomic::AtomicBool::new(false);
    let handle = session.handle();
    let relaxed = std::sync::atomic::Ordering::Relaxed;
    // SAFETY: The pointer is valid for 4,096 bytes.
    let random = || unsafe { c.C_GenerateRandom.unwrap()(handle, [0; 4096].as_mut_ptr(), 4096) };
    let statuses = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(relaxed) {
                assert_eq!(random(), CKR_OK);
            }
        });
        // SAFETY: The child only calls the module, whose allocator survives a fork, and then ends.
        let statuses = [(); 20].map(|()| unsafe {
            let child = fork();
            let mut status = -1;
            let mut own = 0;
            if child == 0 {
                let codes = [
                    random(),
                    c.C_Initialize.unwrap()(null_mut()),
                    c.C_OpenSession.unwrap()(0, CKF_SERIAL_SESSION, null_mut(), None, &mut own),
                    c.C_Logout.unwrap()(own),
                ];
                let expected =
                    [CKR_CRYPTOKI_NOT_INITIALIZED, CKR_OK, CKR_OK, CKR_USER_NOT_LOGGED_IN];
                _exit((codes != expected).into());
            }
            waitpid(child, &mut status, 0);
            status
        });
        is_done.store(true, relaxed);
        statuses
    });
    assert_eq!(statuses, [0; 20]);
}
