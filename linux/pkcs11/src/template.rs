//! Which attributes each class of object has, and what an application may do with each.

use cryptoki_sys::*;
use hydra_vault_client::Kind;

use crate::attributes::Attributes;
use crate::error::{Result, require};

#[derive(Clone, Copy)]
enum Rule {
    /// A byte string that is empty by default, and can be changed later.
    Free,
    Required,
    /// A number with this default.
    Number(CK_ULONG),
    /// A flag with this default.
    Flag(bool),
    /// A flag that must have this value, because the token cannot honour the other.
    Always(bool),
    /// A flag that permits one use of a key, such as signing.
    Use,
}

use Rule::*;

type Rules = &'static [(CK_ATTRIBUTE_TYPE, Rule)];

const OBJECT: Rules = &[
    (CKA_TOKEN, Flag(false)),
    (CKA_MODIFIABLE, Flag(true)),
    (CKA_DESTROYABLE, Flag(true)),
    (CKA_COPYABLE, Flag(false)),
    (CKA_LABEL, Free),
];
const DATA: Rules = &[
    (CKA_PRIVATE, Flag(false)),
    (CKA_APPLICATION, Free),
    (CKA_OBJECT_ID, Free),
    (CKA_VALUE, Free),
];
const CERTIFICATE: Rules = &[
    (CKA_PRIVATE, Flag(false)),
    (CKA_CERTIFICATE_TYPE, Number(CKC_X_509)),
    (CKA_CERTIFICATE_CATEGORY, Number(0)),
    (CKA_TRUSTED, Always(false)),
    (CKA_VALUE, Required),
    (CKA_SUBJECT, Free),
    (CKA_ISSUER, Free),
    (CKA_SERIAL_NUMBER, Free),
    (CKA_PUBLIC_KEY_INFO, Free),
];
const DATED: Rules = &[(CKA_ID, Free), (CKA_START_DATE, Free), (CKA_END_DATE, Free)];
const PUBLIC_KEY: Rules = &[
    (CKA_PRIVATE, Flag(false)),
    (CKA_SUBJECT, Free),
    (CKA_TRUSTED, Always(false)),
    (CKA_VERIFY, Use),
    (CKA_ENCRYPT, Use),
    (CKA_DERIVE, Use),
    (CKA_VERIFY_RECOVER, Use),
    (CKA_WRAP, Use),
];
const PRIVATE_KEY: Rules = &[
    (CKA_PRIVATE, Always(true)),
    (CKA_SUBJECT, Free),
    (CKA_SENSITIVE, Always(true)),
    (CKA_EXTRACTABLE, Always(false)),
    (CKA_ALWAYS_AUTHENTICATE, Always(false)),
    (CKA_WRAP_WITH_TRUSTED, Flag(false)),
    (CKA_SIGN, Use),
    (CKA_DECRYPT, Use),
    (CKA_DERIVE, Use),
    (CKA_SIGN_RECOVER, Use),
    (CKA_UNWRAP, Use),
];
/// The attributes of ECDH's result, which the application reads. No mechanism here can use it.
const SECRET_KEY: Rules = &[
    (CKA_PRIVATE, Flag(true)),
    (CKA_KEY_TYPE, Number(CKK_GENERIC_SECRET)),
    (CKA_VALUE, Required),
    (CKA_VALUE_LEN, Number(0)),
    (CKA_SENSITIVE, Always(false)),
    (CKA_EXTRACTABLE, Always(true)),
    (CKA_ENCRYPT, Use),
    (CKA_DECRYPT, Use),
    (CKA_SIGN, Use),
    (CKA_VERIFY, Use),
    (CKA_WRAP, Use),
    (CKA_UNWRAP, Use),
    (CKA_DERIVE, Use),
];

/// The attributes that record a key's origin, which only the module may set.
const HISTORY: [CK_ATTRIBUTE_TYPE; 4] =
    [CKA_LOCAL, CKA_KEY_GEN_MECHANISM, CKA_ALWAYS_SENSITIVE, CKA_NEVER_EXTRACTABLE];

fn rules(class: CK_OBJECT_CLASS) -> Result<Vec<(CK_ATTRIBUTE_TYPE, Rule)>> {
    Ok(match class {
        CKO_DATA => [OBJECT, DATA].concat(),
        CKO_CERTIFICATE => [OBJECT, DATED, CERTIFICATE].concat(),
        CKO_PUBLIC_KEY => [OBJECT, DATED, PUBLIC_KEY].concat(),
        CKO_PRIVATE_KEY => [OBJECT, DATED, PRIVATE_KEY].concat(),
        CKO_SECRET_KEY => [OBJECT, DATED, SECRET_KEY].concat(),
        _ => return Err(CKR_ATTRIBUTE_VALUE_INVALID.into()),
    })
}

/// Checks a template and adds the defaults. A key with no use given gets every use of its kind.
pub fn complete(
    class: CK_OBJECT_CLASS,
    kind: Option<Kind>,
    template: &Attributes,
) -> Result<Attributes> {
    let rules = rules(class)?;
    let mut given = template.clone();
    let is_consistent = given.take(CKA_CLASS).is_none_or(|own| own == class.to_ne_bytes());
    require(is_consistent, CKR_TEMPLATE_INCONSISTENT)?;
    require(HISTORY.iter().all(|which| given.get(*which).is_none()), CKR_ATTRIBUTE_READ_ONLY)?;
    let names_a_use = rules.iter().any(|(which, rule)| matches!(rule, Use) && given.is(*which));
    let usual_uses = kind.filter(|_| !names_a_use).map_or(&[][..], uses);

    let mut object = Attributes::default().with_number(CKA_CLASS, class);
    for (which, rule) in rules {
        let value = match (rule, given.take(which)) {
            (Free, value) => value.unwrap_or_default(),
            (Required, value) => value.ok_or(CKR_TEMPLATE_INCOMPLETE)?,
            (Number(default), None) => default.to_ne_bytes().into(),
            (Number(_), Some(value)) if value.len() == size_of::<CK_ULONG>() => value,
            (Flag(default) | Always(default), None) => vec![default.into()],
            (Use, None) => vec![usual_uses.contains(&which).into()],
            (Always(only), Some(value)) if value.len() == 1 && (value[0] != 0) == only => {
                vec![only.into()]
            }
            (Flag(_) | Use, Some(value)) if value.len() == 1 => vec![(value[0] != 0).into()],
            _ => return Err(CKR_ATTRIBUTE_VALUE_INVALID.into()),
        };
        object.set(which, value);
    }
    require(given.iter().next().is_none(), CKR_ATTRIBUTE_TYPE_INVALID).map(|()| object)
}

fn uses(kind: Kind) -> &'static [CK_ATTRIBUTE_TYPE] {
    match kind {
        Kind::P256 => &[CKA_SIGN, CKA_VERIFY, CKA_DERIVE],
        Kind::Ed25519 => &[CKA_SIGN, CKA_VERIFY],
        _ => &[CKA_SIGN, CKA_VERIFY, CKA_DECRYPT, CKA_ENCRYPT],
    }
}

/// Records a key's origin: generated by the mechanism `made_by`, or else not generated locally.
pub fn with_history(key: Attributes, made_by: Option<CK_MECHANISM_TYPE>) -> Attributes {
    let key = (key.with_flag(CKA_LOCAL, made_by.is_some()))
        .with_number(CKA_KEY_GEN_MECHANISM, made_by.unwrap_or(CK_UNAVAILABLE_INFORMATION))
        .with(CKA_ALLOWED_MECHANISMS, []);
    match key.number(CKA_CLASS) {
        Some(CKO_PUBLIC_KEY) => key,
        _ => key
            .with_flag(CKA_ALWAYS_SENSITIVE, made_by.is_some())
            .with_flag(CKA_NEVER_EXTRACTABLE, made_by.is_some()),
    }
}

/// Refuses any change that an object does not allow.
pub fn check_changes(object: &Attributes, changes: &Attributes) -> Result<()> {
    require(object.is(CKA_MODIFIABLE), CKR_ACTION_PROHIBITED)?;
    let rules = rules(object.number(CKA_CLASS).ok_or(CKR_DEVICE_ERROR)?)?;
    changes.iter().try_for_each(|(which, value)| {
        let old = object.get(which).ok_or(CKR_ATTRIBUTE_TYPE_INVALID)?;
        let is_free = rules.iter().any(|(own, rule)| *own == which && matches!(rule, Free));
        require(is_free || old == value, CKR_ATTRIBUTE_READ_ONLY)
    })
}
