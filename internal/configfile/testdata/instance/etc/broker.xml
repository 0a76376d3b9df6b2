<?xml version="1.0" encoding="UTF-8"?>
<configuration xmlns="urn:activemq" xmlns:xi="http://www.w3.org/2001/XInclude">
  <core xmlns="urn:activemq:core">
    <name>Zürich-${site}</name>
    <journal-directory>store/journal</journal-directory>
    <journal-type>NIO</journal-type>
    <journal-datasync>false</journal-datasync>
    <global-max-size>512Mb</global-max-size>
    <critical-analyzer-timeout>90000</critical-analyzer-timeout>
    <id-cache-size>500</id-cache-size>
    <acceptors>
      <acceptor name="all">tcp://127.0.0.1:${PORT:61616}?protocols=CORE,AMQP,STOMP;useEpoll=true;anycastPrefix=jms.queue.,queue/</acceptor>
      <acceptor name="old">tcp://127.0.0.1:61617?protocols=OPENWIRE</acceptor>
      <acceptor name="devices">tcp://127.0.0.1:8883?protocols=MQTT;handshake-timeout=5;sslEnabled=true;
        keyStorePath=${artemis.instance}/../../../keystore/testdata/server.jks;keyStorePassword=changeit</acceptor>
    </acceptors>
    <connectors>
      <connector name="netty-connector">tcp://127.0.0.1:61616</connector>
      <connector name="server1-connector">tcp://127.0.0.1:61617</connector>
    </connectors>
    <cluster-user>nodes</cluster-user>
    <cluster-password>ENC(-41e444c3ed07d6dd)</cluster-password>
    <cluster-connections>
      <cluster-connection name="my-cluster">
        <address>jms</address>
        <connector-ref>netty-connector</connector-ref>
        <retry-interval>500</retry-interval>
        <use-duplicate-detection>true</use-duplicate-detection>
        <forward-when-no-consumers>true</forward-when-no-consumers>
        <max-hops>2</max-hops>
        <static-connectors allow-direct-connections-only="true">
          <connector-ref>server1-connector</connector-ref>
        </static-connectors>
      </cluster-connection>
    </cluster-connections>
    <security-settings>
      <role-mapping from="cn=staff,dc=example" to="amq"/>
      <security-setting match="#">
        <permission type="send" roles="amq, guests"/>
        <permission type="createTempQueue" roles="guests"/>
      </security-setting>
    </security-settings>
    <address-settings>
      <address-setting match="orders#">
        <max-size-bytes>10M</max-size-bytes>
        <address-full-policy>BLOCK</address-full-policy>
        <expiry-address/>
        <auto-create-jms-queues>false</auto-create-jms-queues>
        <slow-consumer-threshold>30</slow-consumer-threshold>
        <slow-consumer-threshold-measurement-unit>MESSAGES_PER_MINUTE</slow-consumer-threshold-measurement-unit>
        <slow-consumer-check-period>10</slow-consumer-check-period>
      </address-setting>
    </address-settings>
    <xi:include href="${artemis.instance}/etc/addresses.xml"/>
  </core>
</configuration>
