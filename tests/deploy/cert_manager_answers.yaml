# What cert-manager 1.21.1 did with each Certificate's spec, beside a `secretName` and a SelfSigned `issuerRef`.
# `refused` names the field in its error. `issued` is the subject, the key usages and the extended ones.
names-only: {spec: {dnsNames: [hook.default.svc]}, issued: ["", [digital_signature, key_encipherment], []]}
common-name: {spec: {commonName: hook}, issued: [CN=hook, [digital_signature, key_encipherment], []]}
authority:
  {spec: {commonName: root, isCA: true}, issued: [CN=root, [digital_signature, key_cert_sign, key_encipherment], []]}
for-clients:
  spec: {commonName: hook, usages: [digital signature, client auth]}
  issued: [CN=hook, [digital_signature], [clientAuth]]
for-servers: {spec: {commonName: hook, usages: [server auth]}, issued: [CN=hook, [], [serverAuth]]}
shortest:
  spec: {commonName: hook, duration: 1h, renewBefore: 5m, privateKey: {algorithm: ECDSA, size: 384}}
  issued: [CN=hook, [digital_signature, key_encipherment], []]
no-name: {spec: {isCA: true}, refused: commonName}
long-common-name:
  {spec: {commonName: a-name-of-seventy-characters-a-name-of-seventy-characters-a-name-of-70}, refused: commonName}
short-duration: {spec: {commonName: hook, duration: 30m}, refused: duration}
duration-in-days: {spec: {commonName: hook, duration: 90d}, refused: duration}
late-renewal: {spec: {commonName: hook, renewBefore: 1m}, refused: renewBefore}
renewal-before-issue: {spec: {commonName: hook, duration: 2h, renewBefore: 3h}, refused: renewBefore}
two-renewals: {spec: {commonName: hook, renewBefore: 1h, renewBeforePercentage: 10}, refused: renewBefore}
unknown-field: {spec: {commonName: hook, dnsName: hook.default.svc}, refused: dnsName}
unknown-key-field: {spec: {commonName: hook, privateKey: {rotation: Always}}, refused: rotation}
unknown-usage: {spec: {commonName: hook, usages: [serving]}, refused: usages}
small-key: {spec: {commonName: hook, privateKey: {size: 1024}}, refused: size}
odd-curve: {spec: {commonName: hook, privateKey: {algorithm: ECDSA, size: 2048}}, refused: size}
bad-address: {spec: {ipAddresses: [hook]}, refused: ipAddresses}
unknown-issuer-kind: {spec: {commonName: hook, issuerRef: {name: a, kind: Isuer}}, refused: kind}
