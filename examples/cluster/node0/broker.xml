<?xml version="1.0" encoding="UTF-8"?>
<configuration xmlns="urn:activemq">
   <core xmlns="urn:activemq:core">
      <name>node0</name>
      <security-enabled>false</security-enabled>

      <connectors>
         <connector name="netty-connector">tcp://${NODE0:127.0.0.1:61616}</connector>
         <connector name="server1-connector">tcp://${NODE1:127.0.0.1:61617}</connector>
      </connectors>

      <acceptors>
         <acceptor name="netty-acceptor">tcp://${NODE0:127.0.0.1:61616}</acceptor>
      </acceptors>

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

      <addresses>
         <address name="jms.queue.exampleQueue">
            <anycast>
               <queue name="jms.queue.exampleQueue"/>
            </anycast>
         </address>
      </addresses>
   </core>
</configuration>
