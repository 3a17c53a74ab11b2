# A trial on one machine: ORTHANC_PASSWORD=... docker compose -f deploy/compose.yaml up --build
# Open http://127.0.0.1:8042/ui/app/ as "admin", upload a study, send it to "dicomnode", then open it in OHIF.
services:
  dicomnode:
    build: { context: .., dockerfile: deploy/Dockerfile }
    image: dicomnode:cpu
    init: true
    restart: unless-stopped
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    volumes:
      - ./compose.toml:/etc/dicomnode/dicomnode.toml:ro
      - dicomnode:/var/lib/dicomnode
    networks: [dicom]

  # This image has the OHIF viewer as a plugin.
  orthanc:
    image: orthancteam/orthanc
    restart: unless-stopped
    ports: ["127.0.0.1:8042:8042"]
    environment:
      DICOM_WEB_PLUGIN_ENABLED: "true"
      OHIF_PLUGIN_ENABLED: "true"
      TCP_NODELAY: "1"
      ORTHANC__OHIF__DATA_SOURCE: dicom-web
      ORTHANC__REGISTERED_USERS: '{"admin": "${ORTHANC_PASSWORD:?set ORTHANC_PASSWORD}"}'
      ORTHANC__DICOM_MODALITIES: '{"dicomnode": ["DICOMNODE", "dicomnode", 11112]}'
    volumes: ["orthanc:/var/lib/orthanc/db"]
    networks:
      dicom: { ipv4_address: 172.29.112.10 }

networks:
  dicom:
    ipam:
      config: [{ subnet: 172.29.112.0/24 }]

volumes:
  dicomnode:
  orthanc:
