apiVersion: v2
name: linstor-scheduler
description: Schedules pods next to their LINSTOR data, with an optional webhook that routes them to this scheduler
type: application
version: 0.6.0
appVersion: "0.2.0"
keywords: [linstor, scheduler, storage]
