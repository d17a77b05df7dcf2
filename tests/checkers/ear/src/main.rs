//! Reads a token's claims with Veraison's library of 2026, and prints what that read from them.
//! The program in `main.go` checks the signature.
//!
//! ```text
//! ear-claims CLAIMS
//! ```

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let claims = std::env::args().nth(1).ok_or("give a token's claims, as JSON")?;
    let result: ear::Ear = serde_json::from_str(&claims)?;
    result.validate()?;
    if result.profile != ear::EAR_PROFILE {
        return Err(format!("the profile is not {}", ear::EAR_PROFILE).into());
    }
    println!("{}", serde_json::to_string(&result)?);
    Ok(())
}
