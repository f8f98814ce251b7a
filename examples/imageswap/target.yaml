name: imageswap
files: [deploy/install.yaml]
images:
  init:
    repository: thewebroot/imageswap-init
    tag: v1.5.3
    programs: {imageswap-init.py: [./env/bin/python, ./app/imageswap-init/imageswap-init.py]}
  server:
    repository: thewebroot/imageswap
    tag: v1.5.3
    programs: {gunicorn: [env, -C, ./app/imageswap, ./env/bin/gunicorn]}
namespaceLabels: {k8s.twr.io/imageswap: enabled}
features: [high-availability, disruption-budgets, autoscaling]
owns: [/spec/containers/*/image, /spec/initContainers/*/image]
pods:
  mutated: [{}]
variants: {fail-closed: {}}
