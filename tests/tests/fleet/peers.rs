//! Attestation results, webhooks and the API's description, checked by other projects' libraries.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::actions::post;
use crate::rig::*;

fn python(script: &str, argument: Value) -> String {
    let output =
        checker("python/bin/python").args(["-c", script, &argument.to_string()]).output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
#[ignore = "needs standardwebhooks"]
fn standardwebhooks_verifies_with_every_secret_that_is_taken() {
    let script = "import json, sys, standardwebhooks
secret, is_raw, headers, body = json.loads(sys.argv[1])
print(standardwebhooks.Webhook(secret.encode() if is_raw else secret).verify(body, headers)['kind'])";
    let rig = Rig::new(1);
    rig.ok(&format!("device revoke {A}"));
    let not_base64 = "correct-horse-battery-staple";
    for secret in [
        &"0f".repeat(32),
        "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw",
        "whsec_c2l4dGVlbiBvZiB0aGVtIQ",
        "sl1GhT+ly/0dd_but-0K!!==",
        not_base64,
    ] {
        let hook = Hook::start(&rig);
        rig.save("secret", secret);
        if secret == not_base64 {
            let mut watch = rig.watching(&hook.arguments(&[]));
            refused(&mut watch, "Standard Webhooks libraries cannot read it");
            // A fleet whose alerts release 0.1.0 posted is no exception.
            rig.sql("UPDATE fleet SET alerting = 1");
            refused(&mut watch, "openssl rand -hex 32");
            continue;
        }
        let _watcher = rig.watch(&hook.arguments(&[]));
        wait_until(|| !hook.posts().is_empty());
        let (headers, body) = hook.posts().remove(0);
        let verifies = |is_raw: bool, body: &str| {
            python(script, json!([secret, is_raw, headers, body])) == "revoked\n"
        };
        assert!(verifies(false, &body), "{secret}");
        assert!(!verifies(true, &body), "{secret} must not also sign as plain bytes");
        assert!(!verifies(false, &body.replace(A, B)));
    }
}

#[test]
#[ignore = "needs Veraison"]
fn veraison_parses_and_verifies_the_attestation_results() {
    let rig = Rig::new(3);
    rig.write(1, GAIN);
    rig.sim.device(2).switch_off();
    let _watcher = rig.watch(&[]);
    rig.wait_for_count("stale", 1);
    let check = |keys: &str, token: &str| {
        let output = checker("ear").args([keys, token.trim()]).output().unwrap();
        serde_json::from_slice::<Value>(&output.stdout)
            .map_err(|_| String::from_utf8(output.stderr).unwrap())
    };
    let keys = rig.ok("token --public-keys");
    for (device, status, verdict) in
        [(A, "affirming", "trusted"), (B, "contraindicated", "compromised"), (C, "none", "stale")]
    {
        for (options, is_its_profile) in
            [("--nonce not:base64!", false), ("--profile veraison", true)]
        {
            let found = check(&keys, &rig.ok(&format!("token {device} {options}"))).unwrap();
            let appraisal = &found["claims"]["submods"][device];
            assert_eq!(appraisal["ear.status"], status);
            assert_eq!(appraisal["ear.veraison.policy-claims"]["hydra_verdict"], verdict);
            assert_eq!(found["valid"] == true, is_its_profile);
            assert_eq!(found["claims"]["eat_nonce"] == "not:base64!", !is_its_profile);
        }
        // The library of 2026 reads the default profile.
        let token = rig.ok(&format!("token {device} --nonce c2l4dGVlbiBvZiB0aGVtIQ"));
        let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap();
        let found = succeeds(checker("bin/ear-claims").arg(String::from_utf8(claims).unwrap()));
        let found: Value = serde_json::from_str(&found).unwrap();
        assert_eq!(found["eat_nonce"], "c2l4dGVlbiBvZiB0aGVtIQ");
        assert_eq!(found["submods"][device]["ear_status"], status);
        assert_eq!(found["submods"][device]["ear_verifier_claims"]["hydra_verdict"], verdict);
    }
    let other = Rig::new(1).ok("token --public-keys");
    let error = check(&other, &rig.ok(&format!("token {A}"))).unwrap_err();
    assert_contains(&error, "failed verifying");
}

#[test]
#[ignore = "needs openapi_spec_validator"]
fn the_openapi_description_is_valid_and_each_route_answers_as_it_says() {
    let script = "import json, sys, jsonschema, openapi_spec_validator
spec, answers = json.loads(sys.argv[1])
openapi_spec_validator.validate(spec)
for schema in spec['components']['schemas'].values():
    if 'properties' in schema:
        schema['additionalProperties'] = False
for schema, answer in answers:
    jsonschema.validate(answer, schema | {'components': spec['components']})
print(len(answers))";
    let rig = crate::replicas::replicated(2);
    rig.write(1, GAIN);
    rig.sim.device(1).diverge(CODE, hydra_protocol::Remedy::Repaired).unwrap();
    let watcher = rig.watch(&rig.with_operators(&[]));
    rig.wait_for_count("stale", 0);
    let spec: Value = serde_json::from_str(&watcher.get("/api/v1/openapi.json").unwrap()).unwrap();
    let mut answers = Vec::new();
    for (path, methods) in spec["paths"].as_object().unwrap() {
        let route = path[1..].replace("{id}", B);
        let (method, operation) = methods.as_object().unwrap().iter().next().unwrap();
        let (kind, content) =
            operation["responses"]["200"]["content"].as_object().unwrap().iter().next().unwrap();
        let answer = if method == "post" {
            post(&watcher, &route, json!({"group": "default", "note": "x", "dry_run": true}), &[]).1
        } else {
            let request = http().get(format!("{}/api/v1/{route}", watcher.page));
            let mut response =
                request.header("authorization", format!("Bearer {ADA}")).call().unwrap();
            assert_eq!(response.status(), 200, "{route}");
            assert_eq!(response.headers()["content-type"], kind, "{route}");
            let text = response.body_mut().read_to_string().unwrap();
            serde_json::from_str(&text).unwrap_or(text.into())
        };
        answers.push(json!([content["schema"], answer]));
    }
    assert_eq!(python(script, json!([spec, answers])), "15\n");
}
